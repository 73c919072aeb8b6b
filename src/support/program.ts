import { spawn } from "node:child_process";
import { isatty } from "node:tty";
import { redact } from "./secrets.ts";
import { clip } from "./text.ts";

export interface Program {
  command: string;
  args: string[];
  /** Added to this process's own. */
  env: Record<string, string>;
}

export class ProgramTimeout extends Error {
  override readonly name = "ProgramTimeout";
}

const LARGEST_OUTPUT_CHARS = 1024 * 1024;

/** What the program prints. An error's message follows the program's name, and never quotes that output. */
export function runProgram({ command, args, env }: Program, deadlineMs: number): Promise<string> {
  // In a process group of its own, a wrapper script can be ended with its children. It would lose a terminal there.
  const detached = process.platform !== "win32" && !isatty(0);
  const child = spawn(command, args, { env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "pipe"], detached });
  const output = { stdout: "", stderr: "" };
  const kill = (): void => {
    child.stdout.destroy();
    child.stderr.destroy();
    try {
      if (child.pid !== undefined) process.kill(detached ? -child.pid : child.pid, "SIGKILL");
    } catch {
      // It has ended already.
    }
  };
  process.once("exit", kill);
  let timer: NodeJS.Timeout | undefined;

  return new Promise<string>((resolve, reject) => {
    const said = (): string => (output.stderr.trim() ? `: ${clip(redact(output.stderr.trim()), 300)}` : "");
    const giveUp = (error: Error): void => {
      kill();
      reject(error);
    };
    timer = setTimeout(() => {
      const remedy = "Run it yourself to see what it waits for, or raise the deadline";
      giveUp(new ProgramTimeout(`gave no answer in ${deadlineMs / 1000} s${said()}. ${remedy}`));
    }, deadlineMs);
    for (const name of ["stdout", "stderr"] as const) {
      child[name].setEncoding("utf8").on("data", (chunk: string) => {
        output[name] += chunk;
        if (output[name].length > LARGEST_OUTPUT_CHARS) giveUp(new Error("printed over 1 MiB. Run it yourself"));
      });
    }
    child.on("error", ({ code }: NodeJS.ErrnoException) =>
      reject(new Error(`could not be started (${code}). Install it, or correct its path`)),
    );
    child.on("close", (status, signal) =>
      status === 0 ? resolve(output.stdout) : reject(new Error(`exited with ${status ?? signal}${said()}`)),
    );
  }).finally(() => {
    clearTimeout(timer);
    process.off("exit", kill);
  });
}
