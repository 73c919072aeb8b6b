/** Reading what a BMC says. All of it is outside text. */
import * as z from "zod";
import { clip, escaped } from "../../../support/text.ts";
import { BmcError, type Reply } from "./wire.ts";

export const link = z.object({ "@odata.id": z.string() }).transform((each) => each["@odata.id"]);

export const succeeded = ({ status }: Reply): boolean => status >= 200 && status < 300;

export const quoted = (text: string): string => JSON.stringify(clip(escaped(text), 60));

export function jsonOf({ body }: Reply): unknown {
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}

/** The status, and the error's name in its registry. Free text is left out, as it may echo the request. */
export function statusOf({ status, body }: Reply): string {
  const id = /"MessageId"\s*:\s*"([\w.]{1,80})"/.exec(body)?.[1];
  return escaped(`HTTP ${status}${id ? `, ${id}` : ""}`);
}

export function errorOf(reply: Reply, what: string): BmcError {
  return reply.status === 403
    ? new BmcError("BmcForbidden", `forbids ${what} (${statusOf(reply)})`)
    : new BmcError("BmcBadReply", `failed ${what} (${statusOf(reply)})`);
}

export function parse<T>(shape: z.ZodType<T>, reply: Reply, what: string): T {
  if (reply.status !== 200) throw errorOf(reply, `a read of ${what}`);
  const { success, data } = shape.safeParse(jsonOf(reply));
  if (!success) throw new BmcError("BmcBadReply", `gave ${what} in a form that is not Redfish`);
  return data;
}

/** The path that a link or a redirect leads to. A credential never follows one to another origin. */
export function pathOf(target: string, base: string): string {
  const url = URL.canParse(target, base) ? new URL(target, base) : undefined;
  if (url?.origin !== new URL(base).origin || url.pathname.startsWith("//"))
    throw new BmcError("BmcBadReply", "points at another address, which is not followed");
  return url.pathname + url.search;
}
