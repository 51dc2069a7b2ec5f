import type { Cancellable, Connection } from "./connection.js";
import { Exec } from "./exec.js";
import type * as pb from "./v1.js";

/** A spawned process, which lives on without any client. */
export class Agent extends Exec {
  constructor(
    connection: Connection,
    /** The agent as it was when this handle was made. */
    readonly record: pb.Agent,
    /** The records of a new agent's inputs. */
    readonly attachments: pb.Attachment[] = [],
  ) {
    super(connection, record.sandboxId, record.id);
  }

  /** Ends its whole process tree. Its sandbox stays until its lease runs out. */
  async stop(options?: Cancellable): Promise<void> {
    await this.connection.runner.stopAgent({ sandboxId: this.sandboxId, name: this.id }, options);
  }
}
