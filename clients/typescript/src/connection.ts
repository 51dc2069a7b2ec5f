import { randomBytes } from "node:crypto";
import { setMaxListeners } from "node:events";
import type { DescMethod } from "@bufbuild/protobuf";
import { type Client, Code, ConnectError, type Transport } from "@connectrpc/connect";
import { createGrpcTransport, type Http2SessionManager } from "@connectrpc/connect-node";
import { errorOf, MoorageError } from "./errors.js";
import { Retries } from "./retries.js";
import { type ClientOptions, sessionOf, tokenOf } from "./settings.js";
import { stubsOf } from "./streams.js";
import { AdminService, LeaseService, RunnerService, SandboxService, WorkspaceService } from "./v1.js";

/** An aborted call rejects with the signal's reason. `AbortSignal.timeout` makes a deadline. */
export interface Cancellable {
  signal?: AbortSignal;
}

const RETRY_IDS: Record<string, string> = { StartExec: "execId", RunCommand: "execId", CallTool: "callId" };

export function newId(): string {
  return randomBytes(12).toString("hex");
}

/** Calls to the server. Every one may be sent twice: it reads, or it carries an id or an offset. */
export class Connection {
  readonly workspaces: Client<typeof WorkspaceService>;
  readonly sandboxes: Client<typeof SandboxService>;
  readonly leases: Client<typeof LeaseService>;
  readonly runner: Client<typeof RunnerService>;
  readonly admin: Client<typeof AdminService>;
  readonly address: string;
  readonly retryMs: number;
  readonly #closing = new AbortController();
  readonly closed: AbortSignal = this.#closing.signal;
  readonly #session: Http2SessionManager;
  reached = false;

  constructor(options: ClientOptions) {
    const token = tokenOf(options);
    this.address = (options.address ?? process.env.MOORAGE_ADDRESS ?? "").trim();
    this.retryMs = options.retryMs ?? 60_000;
    this.#session = sessionOf(this.address, options);
    setMaxListeners(0, this.closed);
    const transport = this.#retrying(
      createGrpcTransport({
        baseUrl: this.#session.authority,
        sessionManager: this.#session,
        interceptors: [
          (next) => (request) => {
            if (token) request.header.set("authorization", `Bearer ${token}`);
            return next(request);
          },
        ],
      }),
    );
    this.workspaces = stubsOf(WorkspaceService, transport, this);
    this.sandboxes = stubsOf(SandboxService, transport, this);
    this.leases = stubsOf(LeaseService, transport, this);
    this.runner = stubsOf(RunnerService, transport, this);
    this.admin = stubsOf(AdminService, transport, this);
  }

  close(): void {
    this.#closing.abort(new MoorageError(Code.FailedPrecondition, "CLIENT_CLOSED", "the client is closed"));
    this.#session.abort();
  }

  #retrying(plain: Transport): Transport {
    return {
      stream: plain.stream,
      unary: async (method, signal, timeoutMs, header, input, values) => {
        const request = withRetryId(method, input);
        const end = timeoutMs && timeoutMs > 0 ? Date.now() + timeoutMs : undefined;
        for (const retries = new Retries(this, signal); ;) {
          retries.check();
          try {
            const left = end && Math.max(end - Date.now(), 1);
            if (left === 1) throw new MoorageError(Code.DeadlineExceeded, "DEADLINE_EXCEEDED", "timed out");
            const response = await plain.unary(method, signal, left, header, request, values);
            this.reached = true;
            return response;
          } catch (failure) {
            if (!(failure instanceof ConnectError)) throw failure;
            await retries.pauseOrThrow(errorOf(failure, this.address));
          }
        }
      },
    };
  }

  /** A stream's messages, across lost connections. Each time, `resume` asks for what has not come yet. */
  async *follow<Response>(
    resume: (options: Cancellable) => AsyncIterable<Response>,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<Response, void> {
    for (const retries = new Retries(this, signal); ;) {
      retries.check();
      try {
        for await (const response of resume({ signal })) {
          retries.noteProgress();
          yield response;
        }
        return;
      } catch (failure) {
        await retries.pauseOrThrow(failure);
      }
    }
  }

  /** Each attempt sends all of `requests()`. If they throw, the call is cancelled and this throws the same. */
  async upload<Request, Response>(
    method: (requests: AsyncIterable<Request>, options: Cancellable) => Promise<Response>,
    requests: () => AsyncGenerator<Request, void>,
    repeatable: boolean,
    signal: AbortSignal | undefined,
  ): Promise<Response> {
    for (const retries = new Retries(this, signal); ;) {
      retries.check();
      let begun = false;
      let broken = false;
      async function* attempt(): AsyncGenerator<Request, void> {
        begun = true;
        try {
          yield* requests();
        } catch (error) {
          broken = true;
          throw error;
        }
      }
      try {
        const response = await method(attempt(), { signal });
        this.reached = true;
        return response;
      } catch (failure) {
        if (broken) throw failure; // even a MoorageError, as from a download that is passed on
        await retries.pauseOrThrow(failure, repeatable || !begun);
      }
    }
  }
}

/** Fills the id that makes a retry safe. It does so in a copy, since callers reuse requests. */
function withRetryId<Request extends object>(method: DescMethod, request: Request): Request {
  const name = RETRY_IDS[method.name] ?? "requestId";
  return name in method.input.field && !Reflect.get(request, name)
    ? { ...request, [name]: newId() }
    : request;
}
