import type { z } from "zod";

/** A provider's memory is JSON, stored where a tenant can edit it. One that is damaged or too long counts as none. */
export function parseMemory<T>(schema: z.ZodType<T>, text: string | undefined, longest: number): T | undefined {
  if (text === undefined || text.length > longest) return undefined;
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
