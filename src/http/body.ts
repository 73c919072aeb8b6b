/** The body of a recovery request. Anything doubtful is refused: a misspelt `dryRun` must never become a real run. */
import type { IncomingMessage } from "node:http";
import * as z from "zod";
import { closest } from "../support/suggest.ts";
import { clip } from "../support/text.ts";
import { Problem } from "./problem.ts";

const LARGEST_BODY_BYTES = 16 * 1024;
export const LONGEST_REASON = 500;

const flag = z.boolean("must be true or false").optional();
const schema = z.strictObject(
  {
    dryRun: flag,
    powerOff: flag,
    detachOrphans: flag,
    confirmFenced: z.string("must be the VM's name").min(1, "must be the VM's name").max(253, "is too long").optional(),
    reason: z.string("must be text").max(LONGEST_REASON, `must be at most ${LONGEST_REASON} characters`).optional(),
  },
  "must be a JSON object",
);
const FIELDS = Object.keys(schema.shape);

type RecoverBody = z.output<typeof schema>;

const bad = (message: string, remedy = `Send a JSON object with any of: ${FIELDS.join(", ")}.`): Problem =>
  new Problem(400, { reason: "BadRequest", message, remedy });

export function assertSmall(bytes: number): void {
  if (bytes <= LARGEST_BODY_BYTES) return;
  const message = "The body is over 16 KiB.";
  throw new Problem(413, { reason: "BodyTooLarge", message, remedy: "Send a smaller one." });
}

export async function readBody(request: IncomingMessage): Promise<RecoverBody> {
  let bytes = Buffer.alloc(0);
  for await (const chunk of request.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
    assertSmall(bytes.length + chunk.length);
    bytes = Buffer.concat([bytes, chunk]);
  }
  return parseBody(new TextDecoder().decode(bytes));
}

export function parseBody(text: string): RecoverBody {
  if (text.trim() === "") return {};
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    throw bad("The body is not valid JSON.");
  }
  const { data, error } = schema.safeParse(value);
  if (data) {
    // JSON.parse keeps the last of two equal keys. The object is flat, so every string before a colon is a key.
    const keys = [...text.matchAll(/"(?:[^"\\]|\\.)*"\s*(:?)/g)].filter(([, colon]) => colon);
    if (keys.length > Object.keys(data).length) throw bad("A field is given twice.", "Give each field once.");
    return data;
  }
  const [issue] = error.issues;
  if (issue?.code !== "unrecognized_keys") throw bad(`${String(issue?.path[0] ?? "The body")} ${issue?.message}.`);
  const [key = ""] = issue.keys;
  const guess = closest(key, FIELDS);
  throw bad(`Unknown field ${JSON.stringify(clip(key, 60))}.`, guess && `Did you mean "${guess}"?`);
}
