#!/usr/bin/env node
// Streams a shell line's output with the npm package, which docs/clients.md says how to install.
//
//     ./run.mjs 'npm test'

import { Client, exitStatus } from "sandglass";

const client = new Client();
try {
  const job = await client.start(process.argv[2], { stall: "30s" });
  for await (const chunk of job.output()) process[chunk.stream].write(chunk.text);

  const result = await job.result();
  if (result.error) console.error(`${result.reason}: ${result.error.message}`);
  process.exitCode = exitStatus(result);
} finally {
  await client.close();
}
