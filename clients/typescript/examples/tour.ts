// Delivers a file, hashes it in a sandbox, streams a command's output, is refused a write, and releases.
//
//     node dist/examples/tour.js WORKSPACE FILE SHELL-LINE
import { Client, MoorageError } from "@moorage/client";
import { DeliveryOutcome } from "@moorage/client/v1";

const [workspace, path, line] = process.argv.slice(2);
if (!workspace || !path || !line) throw new Error("usage: tour WORKSPACE FILE SHELL-LINE");

using client = new Client();

const [attachment] = (await client.deliver({ workspace }, [{ path }])).attachments;
if (!attachment || attachment.outcome === DeliveryOutcome.FAILED) {
  throw new Error(`cannot deliver ${path}: ${attachment?.detail}`);
}
console.log(`delivered ${attachment.size} bytes`);

await using box = await client.ensureSandbox({
  spec: { workspace, rules: { readOnly: ["/attachments/**"] } },
});

const hashed = await box.run(["sha256sum", attachment.workingPath]);
console.log(`sha256 ${hashed.stdout.subarray(0, 64)}`);

const job = await box.start(line);
for await (const chunk of job.output()) process.stdout.write(chunk.data);
console.log(`exit ${job.latest?.exitCode}`);

const refused = await box.run(["truncate", "--size=0", attachment.workingPath]);
process.stdout.write(`exit ${refused.exitCode}: ${refused.stderr}`);

await box.release();
try {
  await box.run("true");
} catch (error) {
  if (!(error instanceof MoorageError)) throw error;
  console.log(`after the release: ${error.reason}`);
}
