import type { DescService } from "@bufbuild/protobuf";
import {
  type CallOptions,
  type Client,
  ConnectError,
  createClient,
  type Transport,
} from "@connectrpc/connect";
import { errorOf } from "./errors.js";
import { linkedTo } from "./waiting.js";

type Method = (input: unknown, options: CallOptions) => unknown;

/**
 * A service's stubs. Connect's own streams go on when their reader leaves, and report a failure of their
 * requests as the connection's. These end, and throw that failure as it is.
 */
export function stubsOf<Service extends DescService>(
  service: Service,
  transport: Transport,
  { address, closed }: { address: string; closed: AbortSignal },
): Client<Service> {
  const stubs = createClient(service, transport) as Record<string, Method>;
  for (const { localName, methodKind } of service.methods) {
    if (methodKind === "unary") continue;
    const plain = stubs[localName]!;

    async function* responses(input: unknown, options: CallOptions = {}) {
      const call = linkedTo(options.signal, closed);
      let broken: { error: unknown } | undefined;
      let source: AsyncIterator<unknown> | undefined;
      const next = async () => {
        try {
          return await (source ??= (input as AsyncIterable<unknown>)[Symbol.asyncIterator]()).next();
        } catch (error) {
          broken = { error };
          call.abort();
          throw error;
        }
      };
      // The transport throws its own failures into the requests, where they would pass for the source's.
      const ignore = async () => ({ done: true, value: undefined });
      const requests = { [Symbol.asyncIterator]: () => ({ next, throw: ignore }) };
      try {
        call.signal.throwIfAborted();
        const sent = methodKind === "server_streaming" ? input : requests;
        const answer = plain(sent, { ...options, signal: call.signal });
        if (methodKind === "client_streaming") yield await answer;
        else yield* answer as AsyncIterable<unknown>;
      } catch (failure) {
        if (broken) throw broken.error;
        call.signal.throwIfAborted();
        throw failure instanceof ConnectError ? errorOf(failure, address) : failure;
      } finally {
        call.abort();
        Promise.resolve(source?.return?.()).catch(() => {});
      }
    }

    const response: Method = async (input, options) => {
      for await (const only of responses(input, options)) return only;
    };
    stubs[localName] = methodKind === "client_streaming" ? response : responses;
  }
  return stubs as Client<Service>;
}
