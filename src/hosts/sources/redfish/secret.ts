/** A BMC's Secret, as people save one. */
import { X509Certificate } from "node:crypto";
import type { ObjectRef, Sources } from "../../../provider/interface.ts";
import { decodeText, oneLine } from "../../../support/decode.ts";
import { ConfigError } from "../../../support/errors.ts";
import { registerSecret } from "../../../support/secrets.ts";
import { parseThumbprint, THUMBPRINT_FORM } from "../../../support/thumbprint.ts";
import { nameOf } from "./schema.ts";
import type { Trust } from "./wire.ts";

export interface Login {
  username: string;
  password: string;
}

export const basicToken = ({ username, password }: Login): string =>
  Buffer.from(`${username}:${password}`).toString("base64");

export async function readSecret(sources: Sources, ref: ObjectRef): Promise<{ login: Login; trust: Trust }> {
  const secret = `Secret ${nameOf(ref)}`;
  const data = await sources.secret(ref);
  const keys = Object.keys(data);
  const bytesOf = (...names: string[]): Uint8Array | undefined =>
    names
      .map((name) => data[name] ?? data[keys.find((key) => key.toLowerCase().replaceAll(/[_-]/g, ".") === name) ?? ""])
      .find((bytes) => bytes?.length);
  const textOf = (key: string, ...aliases: string[]): string =>
    oneLine(decodeText(bytesOf(key, ...aliases) ?? new Uint8Array(), `${secret}, key ${key}`));

  const login = { username: textOf("username", "user").trim(), password: textOf("password") };
  for (const form of [login.password, basicToken(login)]) registerSecret(form);
  for (const [key, value] of Object.entries(login)) {
    if (value === "") throw new ConfigError(`${secret} has no ${key}. Add the key "${key}".`);
    // Trying it would only spend one of the account's few tries.
    if (/\p{Cc}/u.test(value))
      throw new ConfigError(
        `${secret}, key ${key}: it has several lines or a control character. Save the value alone.`,
      );
  }
  const written = textOf("thumbprint").trim();
  const thumbprint = parseThumbprint(written);
  if (written && !thumbprint)
    throw new ConfigError(`${secret}, key thumbprint: it is neither SHA-1 nor SHA-256. ${THUMBPRINT_FORM}.`);
  const ca = bytesOf("ca.crt", "ca.pem", "tls.crt");
  return { login, trust: { ca: ca && pemOf(ca, `${secret}, key ca.crt`), thumbprint } };
}

/** Windows and many BMCs export a certificate as DER. */
function pemOf(bytes: Uint8Array, origin: string): string {
  try {
    if (bytes[0] === 0x30) return new X509Certificate(bytes).toString();
    const blocks = decodeText(bytes, origin).match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
    return (blocks ?? [""]).map((block) => new X509Certificate(block.replaceAll(/^\s+/gm, "")).toString()).join("");
  } catch {
    throw new ConfigError(`${origin} holds no certificate. Give the BMC's CA in PEM form, or use thumbprint.`);
  }
}
