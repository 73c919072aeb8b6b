#!/usr/bin/env node
import { EXIT } from "./cli/exit.ts";
import { main } from "./cli/program.ts";
import { messageOf } from "./support/errors.ts";
import { keepHeapSmall } from "./support/heap.ts";
import { escapedLines } from "./support/text.ts";

keepHeapSmall();

const streams = [process.stdout, process.stderr];
// A reader that has gone, such as `head`, must not end a recovery half way.
for (const stream of streams) stream.on("error", () => {});

// Node would print every field of the error, and an HTTP client's error holds its request.
process.on("uncaughtException", (error: Error | undefined) => {
  process.stderr.write(`nodebridge crashed: ${escapedLines(error?.stack ?? messageOf(error))}\n`);
  process.exit(EXIT.failed);
});

const status = await main(process.argv.slice(2));
// A watch or a credential plugin must not keep a finished command alive, but its output must be flushed.
await Promise.all(streams.map((stream) => new Promise((done) => stream.write("", done))));
process.exit(status);
