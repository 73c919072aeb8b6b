import * as z from "zod";
import { objectName } from "../../../config/schema.ts";
import type { ObjectRef } from "../../../provider/interface.ts";
import { parseThumbprint, THUMBPRINT_FORM } from "../../../support/thumbprint.ts";

const MOST_BMCS = 1000;

/** No message quotes the value, which may hold a password. */
const address = z.string().transform((written, context) => {
  const refuse = (message: string): never => {
    context.addIssue({ code: "custom", message });
    return z.NEVER;
  };
  const text = written.trim();
  if (text.includes("@")) return refuse("it holds a login. Put username and password in the Secret");
  const whole = text.includes("://") ? text : `https://${text}`;
  if (!/^https:\/\//i.test(whole)) return refuse("only https keeps the password safe. Write https://HOST[:PORT]");
  const url = URL.canParse(whole) && !/\s|^https?(:\/|\/)/i.test(whole.slice(8)) ? new URL(whole) : undefined;
  if (!url) return refuse("it is no address. Write https://HOST[:PORT], with an IPv6 host in brackets");
  const bare = /^(\/redfish(\/v1)?)?\/?$/.test(url.pathname) && !url.search && !url.hash;
  return bare ? url.origin : refuse("it has a path. Write https://HOST[:PORT]; the system is found by its UUID");
});

const thumbprint = z.string(`it is not text. ${THUMBPRINT_FORM}`).transform((text, context) => {
  const digits = parseThumbprint(text);
  if (!digits) context.addIssue({ code: "custom", message: `it is neither SHA-1 nor SHA-256. ${THUMBPRINT_FORM}` });
  return digits ?? z.NEVER;
});

const entry = z.strictObject({
  address,
  secretRef: z.strictObject({ namespace: objectName, name: objectName }),
  thumbprint: thumbprint.optional(),
});

export const schema = z
  .array(entry)
  .min(1, "add at least one BMC, or leave the key out")
  .max(MOST_BMCS, `list at most ${MOST_BMCS} BMCs`)
  .check(({ value, issues }) => {
    const addresses = value.map((each) => each.address);
    const index = addresses.findIndex((each, at) => addresses.indexOf(each) < at);
    const message = "another entry has this address; list each BMC once";
    if (index >= 0) issues.push({ code: "custom", path: [index, "address"], message, input: undefined });
  });

export type RedfishConfig = z.output<typeof schema>;

export const nameOf = ({ namespace, name }: ObjectRef): string => `${namespace}/${name}`;

/** Each Secret once, by `nameOf`. */
export const secretsOf = (config: RedfishConfig): Map<string, ObjectRef> =>
  new Map(config.map(({ secretRef }) => [nameOf(secretRef), secretRef]));
