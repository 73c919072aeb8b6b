/** Turns calls into SOAP envelopes and replies into values, with `soap`'s own serialiser and parser. */
import { readFile } from "node:fs/promises";
import { TNS_PREFIX, xmlEscape } from "soap/lib/utils.js";
import { WSDL } from "soap/lib/wsdl/index.js";
import { redact } from "../../../src/support/secrets.ts";
import { clip } from "../../../src/support/text.ts";
import { VSphereError } from "../port.ts";
import { child, referenceOf, text, typeOf, type Xml } from "./values.ts";

export interface Codec {
  readonly namespace: string;
  /** Elements go out in the order of `fields`' keys, and vCenter rejects any other than its schema's. */
  encode(operation: string, fields: object): string;
  /** The reply's `returnval`, which is undefined only if this operation's own response has none. Else it throws. */
  decode(operation: string, status: number, body: string): Xml;
}

const ENVELOPE =
  '<?xml version="1.0" encoding="UTF-8"?><soapenv:Envelope xmlns:soapenv="http://schemas.xmlsoap.org/soap/envelope/" ' +
  'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"><soapenv:Body>';

export const isThrottled = (status: number): boolean => status === 429 || status === 503;

export async function loadCodec(file: URL, namespace: string): Promise<Codec> {
  const wsdl = new WSDL(await readFile(file, "utf8"), file.pathname, {});
  wsdl.options.attributesKey = "attributes";
  await new Promise<void>((resolve, reject) =>
    wsdl.onReady((error: Error | undefined) => (error ? reject(error) : resolve())),
  );
  return {
    namespace,
    encode: (operation, fields) =>
      `${ENVELOPE}${wsdl.objectToDocumentXML(operation, escaped(fields), TNS_PREFIX, namespace)}</soapenv:Body></soapenv:Envelope>`,
    decode(operation, status, body) {
      const unusable = (): VSphereError =>
        new VSphereError(`${operation} got ${status === 200 ? "no well-formed answer" : `HTTP ${status}`}`, {
          transient: status !== 401 && status !== 403,
          refused: status >= 400 && status < 500,
          throttled: isThrottled(status),
        });
      if (!/^\s*</.test(body) || !/Envelope>\s*$/.test(body.slice(-100))) throw unusable();
      let envelope: Xml;
      try {
        envelope = wsdl.xmlToObject(body);
      } catch (error) {
        const fault = child(error, "root", "Envelope", "Body", "Fault");
        throw child(fault, "detail") === undefined && text(fault, "faultcode") !== "ServerFaultCode"
          ? unusable()
          : faultError(operation, fault);
      }
      // An empty body or another operation's response would read as "no result", and so as "no such VM".
      const response = child(envelope, "Body", `${operation}Response`);
      if (status !== 200 || response === undefined || Array.isArray(response)) throw unusable();
      const value = child(response, "returnval");
      const parts = typeof response === "object" ? Object.keys(response ?? {}) : [response];
      if (
        value === null ||
        value === "" ||
        parts.some((part) => part !== "returnval" && part !== "attributes" && part !== "")
      )
        throw unusable();
      return value;
    },
  };
}

function faultError(operation: string, envelopeFault: Xml): VSphereError {
  const [name, detail] = Object.entries(child(envelopeFault, "detail") ?? {})[0] ?? [];
  const fault = typeOf(detail) ?? name?.replace(/Fault$/, "") ?? "ServerFault";
  return describedFault(operation, fault, detail, text(envelopeFault, "faultstring"));
}

export function describedFault(operation: string, fault: string, detail: Xml, message?: string): VSphereError {
  const privilege = text(detail, "privilegeId");
  const words = `${operation} failed with ${fault}${privilege ? ` (${privilege})` : ""}${message ? `: ${message}` : ""}`;
  return new VSphereError(clip(redact(words)), { fault, object: referenceOf(child(detail, "obj")) });
}

/** The library sends a string shaped like CDATA as markup, so that one is escaped here. */
function escaped(value: unknown): unknown {
  if (typeof value === "string" && value.startsWith("<![CDATA[")) return { $xml: `&lt;${xmlEscape(value.slice(1))}` };
  if (Array.isArray(value)) return value.map(escaped);
  if (typeof value !== "object" || value === null) return value;
  const entries = Object.entries(value).filter(([, each]) => each !== undefined);
  return Object.fromEntries(entries.map(([key, each]) => [key, escaped(each)]));
}
