"""What only the TypeScript client can get wrong."""

import subprocess

from tests.languages.programs import TYPESCRIPT

PRELUDE = """
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http2";
import { Client } from "@moorage/client";
"""


def run(script, env=None):
    command = ["node", "--input-type=module", "--eval", PRELUDE + script]
    done = subprocess.run(command, cwd=TYPESCRIPT, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


def test_only_a_lost_server_is_tried_again():
    run("""
    for (const [status, type, reason] of [
      [400, "text/html", "INTERNAL"],
      [500, "text/html", "UNKNOWN"],
      [200, "text/html", "UNKNOWN"],
      [503, "text/html", "SERVER_UNREACHABLE"],
      [200, "application/grpc", "SERVER_UNREACHABLE"], // cut in the middle of a message
    ]) {
      let attempts = 0;
      const proxy = createServer((_, response) => {
        attempts++;
        response.writeHead(status, { "content-type": type }).end(Buffer.from([0, 0, 0, 0, 9]));
      });
      await once(proxy.listen(0, "127.0.0.1"), "listening");
      const client = new Client({ address: `127.0.0.1:${proxy.address().port}`, retryMs: 50, tls: false });
      await assert.rejects(client.admin.getCaller({}), { reason });
      assert.equal(attempts > 1, reason === "SERVER_UNREACHABLE");
      const forbidden = { headers: { connection: "close" } };
      await assert.rejects(client.admin.getCaller({}, forbidden), { reason: "MALFORMED_REQUEST" });
      client.close();
      proxy.close();
    }
    """)


def test_the_stubs_streams_throw_the_same_errors_and_end_with_their_loop(server, ws):
    ws.write("f", b"")
    script = """
    const client = new Client();
    const workspace = process.env.WORKSPACE;
    const first = async (stream) => { for await (const message of stream) return message; };
    const missing = { name: "MoorageError", reason: "WORKSPACE_NOT_FOUND" };
    await assert.rejects(first(client.workspaces.watch({ workspace: "absent" })), missing);

    const own = new Error("the source broke");
    async function* broken() { yield { workspace }; throw own; }
    await assert.rejects(client.workspaces.commit(broken()), (error) => error === own);
    const request = { workspace, write: { path: "g" } };
    await assert.rejects(client.upload(request, new Blob(["x"])), /content must be/);

    // The client stays open, so a stream that went on would keep the process alive.
    const after = { ref: { case: "revision", value: 0n } };
    assert(await first(client.workspaces.watch({ workspace, after })));
    """
    run(script, server.client_env | {"WORKSPACE": ws.name})
