import { Code } from "@connectrpc/connect";
import { MoorageError } from "./errors.js";
import * as pb from "./v1.js";

/** An ended command. */
export interface Result {
  /** 128+N after signal N. */
  exitCode: number;
  stdout: Buffer;
  stderr: Buffer;
  /** The rest: why it ended, its revision, its conflicts and what it used. */
  record: pb.Exec;
}

type UncleanResult = Omit<Result, "exitCode"> & { exitCode: number | undefined };

/** Whatever the command's exit code, its changes are not known to be in the store, or it never ran. */
export class ExecError extends MoorageError {
  override name = "ExecError";

  constructor(readonly result: UncleanResult) {
    const [reason, message] = faultOf(result.record);
    super(Code.Unknown, reason, result.record.detail ? `${message}: ${result.record.detail}` : message);
  }
}

/** Gives a result only for a process that was seen to end and whose changes are committed. */
export function cleanResult(record: pb.Exec, stdout: Uint8Array[] = [], stderr: Uint8Array[] = []): Result {
  const { exitCode } = record;
  const rest = { stdout: Buffer.concat(stdout), stderr: Buffer.concat(stderr), record };
  if (record.commitState === pb.CommitState.COMMITTED && exitCode !== undefined) return { exitCode, ...rest };
  throw new ExecError({ exitCode, ...rest });
}

function faultOf({ end, commitState }: pb.Exec): [reason: string, message: string] {
  if (end === pb.ExecEnd.SANDBOX_DEAD)
    return ["SANDBOX_DEAD", "the command's machine died or could not start"];
  switch (commitState) {
    case pb.CommitState.COMMITTED:
      return end === pb.ExecEnd.CANCELLED
        ? ["EXEC_CANCELLED", "the command was cancelled before it ran"]
        : ["SANDBOX_DEAD", "the command was not seen to end"];
    case pb.CommitState.REJECTED:
      return ["COMMIT_REJECTED", "the workspace refused the command's changes"];
    case pb.CommitState.LOST:
      return ["COMMIT_LOST", "the command's changes were lost with its machine"];
    default:
      return ["COMMIT_PENDING", "the command has ended, but its changes are not in the store yet"];
  }
}
