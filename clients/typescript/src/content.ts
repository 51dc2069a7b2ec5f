import { EventEmitter } from "node:events";

export const CHUNK_BYTES = 1 << 20;
const BAD_CONTENT = "content must be text or a Uint8Array, or a stream of those";

type Stream = AsyncIterable<Uint8Array | string>;

/**
 * Text is sent as UTF-8. A stream can be sent only once, so its upload does not survive a lost connection.
 * A function that opens one, such as `() => createReadStream(path)`, is called again for each attempt.
 */
export type Content = string | Uint8Array | Stream | (() => Stream);

export class Source {
  readonly repeatable: boolean;

  constructor(private readonly content: Content) {
    const whole = typeof content === "string" || content instanceof Uint8Array;
    if (!whole && typeof content !== "function" && !(Symbol.asyncIterator in Object(content))) {
      throw new TypeError(BAD_CONTENT);
    }
    this.repeatable = whole || typeof content === "function";
    // A stream that fails before its turn would end the process. Reading it throws the error.
    if (content instanceof EventEmitter) content.on("error", () => {});
  }

  /** The content from its start, in pieces that fit a message. */
  async *chunks(): AsyncGenerator<Uint8Array, void> {
    const whole = typeof this.content === "function" ? this.content() : this.content;
    for await (const piece of typeof whole === "string" || whole instanceof Uint8Array ? [whole] : whole) {
      const bytes = bytesOf(piece);
      for (let start = 0; start < bytes.length; start += CHUNK_BYTES) {
        yield bytes.subarray(start, start + CHUNK_BYTES);
      }
    }
  }
}

export function bytesOf(data: string | Uint8Array): Uint8Array {
  if (typeof data === "string") return Buffer.from(data);
  if (data instanceof Uint8Array) return data;
  throw new TypeError(BAD_CONTENT);
}
