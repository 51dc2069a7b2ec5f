import type { MessageInitShape } from "@bufbuild/protobuf";
import { CHUNK_BYTES } from "./content.js";
import type * as pb from "./v1.js";
import type { Changes } from "./waiting.js";

export type AttachRequest = MessageInitShape<typeof pb.AttachRequestSchema>;

/** A driver's input, kept until the server says that the command took it. */
export class InputLog {
  eof = false;
  size: { rows: number; columns: number } | undefined;
  /** Offsets in the command's whole input, between which lie the pieces that are kept. */
  start = 0n;
  end = 0n;
  readonly #pieces: Uint8Array[] = [];

  constructor(private readonly changes: Changes) {}

  append(data: Uint8Array): void {
    for (let at = 0; at < data.length; at += CHUNK_BYTES) {
      this.#pieces.push(Buffer.from(data.subarray(at, at + CHUNK_BYTES)));
    }
    this.end += BigInt(data.length);
    this.changes.announce();
  }

  acknowledge(offset: bigint): void {
    for (let piece; this.start < offset && (piece = this.#pieces.shift());) {
      const taken = Math.min(piece.length, Number(offset - this.start));
      if (taken < piece.length) this.#pieces.unshift(piece.subarray(taken));
      this.start += BigInt(taken);
    }
    if (offset > this.end) this.start = this.end = offset;
    this.changes.announce();
  }

  /** For one call: all that the command has not taken, and then what is added. */
  async *requests(call: AbortSignal): AsyncGenerator<AttachRequest, void> {
    let sentTo = this.start;
    let sentSize: typeof this.size;
    let sentEof = false;
    for (;;) {
      const unsent = () => sentTo < this.end && this.start < this.end;
      await this.changes.until(
        () => call.aborted || this.size !== sentSize || unsent() || this.eof !== sentEof,
      );
      if (call.aborted) return;
      if (this.size && this.size !== sentSize) {
        yield { action: { case: "resize", value: (sentSize = this.size) } };
      } else if (unsent()) {
        if (sentTo < this.start) sentTo = this.start;
        const value = this.#pieceAt(sentTo);
        sentTo += BigInt(value.length);
        yield { action: { case: "input", value } };
      } else if (this.eof) {
        yield { action: { case: "eof", value: (sentEof = true) } };
      }
    }
  }

  #pieceAt(offset: bigint): Uint8Array {
    let skip = Number(offset - this.start);
    for (const piece of this.#pieces) {
      if (skip < piece.length) return piece.subarray(skip);
      skip -= piece.length;
    }
    throw new RangeError(`no input is kept at ${offset}`);
  }
}
