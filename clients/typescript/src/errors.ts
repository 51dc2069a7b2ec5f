import { BinaryReader } from "@bufbuild/protobuf/wire";
import { Code, type ConnectError } from "@connectrpc/connect";

export const SERVER_UNREACHABLE = "SERVER_UNREACHABLE";

// The transport gives these the same codes as a cut, but trying again would bring the same answer.
const FOREIGN_ANSWER = /^(HTTP [1-5]\d\d|unsupported |parse binary|received compressed envelope)/;

/** `reason` is the error's stable identity, such as `FILE_NOT_FOUND`. The message may be reworded. */
export class MoorageError extends Error {
  override name = "MoorageError";

  constructor(
    readonly code: Code,
    readonly reason: string,
    message: string,
    readonly metadata: Record<string, string> = {},
  ) {
    super(message);
  }
}

/** The error that a caller should see for one of the transport's. */
export function errorOf(failure: ConnectError, address: string): MoorageError {
  const { code, rawMessage, cause } = failure;
  for (const detail of failure.details) {
    if ("type" in detail && detail.type === "google.rpc.ErrorInfo") {
      const { reason, metadata } = readErrorInfo(detail.value);
      return new MoorageError(code, reason, rawMessage, metadata);
    }
  }
  // Node's coded TypeErrors are for bad arguments, such as a forbidden header.
  if (rawMessage.startsWith("serialize binary") || (cause instanceof TypeError && "code" in cause)) {
    const message = `the request cannot be sent: ${rawMessage}`;
    return new MoorageError(Code.InvalidArgument, "MALFORMED_REQUEST", message);
  }
  if (isLostConnection(failure)) {
    const message = `no Moorage server answers at ${address} (${rawMessage})`;
    return new MoorageError(Code.Unavailable, SERVER_UNREACHABLE, message);
  }
  const reason = Code[code].replace(/\B(?=[A-Z])/g, "_").toUpperCase();
  const source = FOREIGN_ANSWER.test(rawMessage) ? `what answers at ${address} does not speak gRPC: ` : "";
  return new MoorageError(code, reason, source + rawMessage);
}

function isLostConnection({ code, rawMessage, metadata }: ConnectError): boolean {
  // A server that stops cancels its calls, and a proxy says 502, 503 or 504 for one that is gone.
  if (code === Code.Unavailable || code === Code.Canceled) return true;
  if (metadata.has("grpc-status") || FOREIGN_ANSWER.test(rawMessage)) return false;
  // The transport names a cut by where it fell: InvalidArgument is one in the middle of a message.
  return [Code.Aborted, Code.Internal, Code.Unknown, Code.InvalidArgument].includes(code);
}

/** Both `google.rpc.ErrorInfo` and its map's entries have only length-delimited fields. */
function readErrorInfo(bytes: Uint8Array): { reason: string; metadata: Record<string, string> } {
  const fields = (message: Uint8Array, wanted: number) => {
    const found = [];
    for (const reader = new BinaryReader(message); reader.pos < reader.len;) {
      const [number, type] = reader.tag();
      if (number === wanted) found.push(reader.bytes());
      else reader.skip(type, number);
    }
    return found;
  };
  const text = (message: Uint8Array, number: number) => Buffer.concat(fields(message, number)).toString();
  const entries = fields(bytes, 3).map((entry) => [text(entry, 1), text(entry, 2)] as const);
  return { reason: text(bytes, 1), metadata: Object.fromEntries(entries) };
}
