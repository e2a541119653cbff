// Usage: node library.mjs COMMAND
// sandbox-runtime as a library that is already initialized: a `warm` contender of contender.h.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { Socket } from "node:net";
import { SandboxManager } from "@anthropic-ai/sandbox-runtime";

const command = process.argv[2];
const settings = `${process.env.HOME}/.srt-settings.json`;
const driver = new Socket({ fd: 3 });

await SandboxManager.initialize(JSON.parse(readFileSync(settings, "utf8")));
for await (const request of driver) {
  const line = await SandboxManager.wrapWithSandbox(command);
  const { status } = spawnSync(line, { shell: true, stdio: "inherit" });
  SandboxManager.cleanupAfterCommand();
  if (status !== 0) process.exit(1);
  driver.write(request);
}
await SandboxManager.reset();
