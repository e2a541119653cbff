// What the adapters share: running a model's commands, and what it is told besides their output.

import type { Client } from "./client.js";
import { isNotFound } from "./connection.js";
import type { Sandbox } from "./sandbox.js";
import type { JobOptions, Result } from "./schema.js";
import { type Abortable, exitStatus } from "./values.js";

export class Runner {
  #news: string[] = [];

  constructor(readonly target: Client | Sandbox, readonly options: JobOptions & Abortable) {}

  /** `notes` is whole lines, or empty. The host's options prevail over `defaults`. */
  async run(command: string, defaults: JobOptions,
            modelReads = true): Promise<{ result: Result; notes: string }> {
    const options = { ...defaults, ...this.options };
    const result = await (await this.whileOpen(() => this.target.start(command, options))).result();
    const news = modelReads ? this.#news.splice(0) : [];

    return { result, notes: [...news, ...sentences(result)].map(note).join("") };
  }

  /** A conversation can pause for longer than a sandbox may idle. */
  async whileOpen<T>(begin: () => Promise<T>): Promise<T> {
    try {
      return await begin();
    } catch (error) {
      if (!(isNotFound(error) && "reopen" in this.target && this.target.reopen)) throw error;
      await this.target.reopen();
      this.#news = ["the sandbox had closed: /tmp and HOME are new, and the workspace is intact"];
      return begin();
    }
  }
}

function* sentences(result: Result): Generator<string> {
  if (result.error) yield `${result.reason}: ${result.error.message}`;
  // After a success, what was refused evidently did not matter.
  for (const { kind, target, reason, remedy } of exitStatus(result) ? result.blocked : [])
    yield `blocked: ${kind} ${target}${reason ? `: ${reason}` : ""}`
      + (remedy ? `; only the user can allow it: ${remedy}` : "");
  if (result.leftovers.length)
    yield "killed when the command ended: "
      + result.leftovers.map(({ command }) => command).join(", ");
}

export function note(sentence: string): string {
  return `[sandglass: ${sentence}]\n`;
}

export function appendLines(text: string, lines: string): string {
  return text + (text && lines && !text.endsWith("\n") ? "\n" : "") + lines;
}

export function omission(bytes: number): string {
  return `\n[... ${bytes} bytes omitted ...]\n`;
}
