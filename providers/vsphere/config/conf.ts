/** What vsphere.conf and csi-vsphere.conf mean, in either syntax. Pure. */
import { isIPv6 } from "node:net";
import * as z from "zod";
import { ConfigError, failAt } from "../../../src/support/errors.ts";
import { assertConfigSize } from "../../../src/support/yaml.ts";
import { parseThumbprint, THUMBPRINT_FORM } from "../../../src/support/thumbprint.ts";
import { parseIni } from "./ini.ts";
import type { Described, Keys } from "./settings.ts";
import { parseYaml } from "./yaml.ts";

const MOST_VCENTERS = 100;
const TRUE = ["true", "yes", "on", "1", "y"];
const FALSE = ["false", "no", "off", "0", "n", ""];

export function parseConf(text: string, origin: string): Described[] {
  assertConfigSize(text, origin);
  const firstLine = text.split("\n").find((line) => /^\s*[^\s#;]/.test(line)) ?? "";
  const isIni = /^\s*(\[|[\w-]+\s*=)/.test(firstLine);
  const { global, vCenters } = (isIni ? parseIni : parseYaml)(text, origin);
  if (vCenters.size > MOST_VCENTERS) {
    throw new ConfigError(`${origin} names over ${MOST_VCENTERS} vCenters. Keep those that hold this cluster's VMs.`);
  }
  const described = [...vCenters].map(([label, keys]) =>
    describe(keys.get("server")?.value || label, keys, global, origin),
  );
  const server = global.get("server")?.value;
  if (server && !described.some((each) => each.server === server.trim()))
    described.push(describe(server, new Map(), global, origin));
  if (described.length === 0) {
    const remedy = isIni ? 'Add a [VirtualCenter "host"] section.' : "Add one under `vcenter:`, with its `server`.";
    throw new ConfigError(`${origin} names no vCenter. ${remedy}`);
  }
  return mergeSameEndpoint(described);
}

function describe(written: string, own: Keys, global: Keys, origin: string): Described {
  const keysWith = (key: string): Keys => (own.get(key)?.value ? own : global);
  const text = (key: string): string | undefined => keysWith(key).get(key)?.value.trim() || undefined;
  const fail = (key: string, problem: string): never => failAt(origin, keysWith(key).get(key)?.line, problem);

  const server = written.trim();
  const host = server.replace(/^\[(.*)\]$/, "$1");
  if (!isIPv6(host) && !/^[A-Za-z0-9][\w.-]*$/.test(host)) {
    fail("server", "a vCenter's server is not a host name or address. Write it with no scheme, port or path");
  }
  const port = text("port") ?? "443";
  if (!/^\d{1,5}$/.test(port) || Number(port) < 1 || Number(port) > 65_535)
    fail("port", "the port is not a number from 1 to 65535. Correct it, or leave it out for 443");
  const thumbprint = parseThumbprint(text("thumbprint") ?? "");
  if (text("thumbprint") !== undefined && !thumbprint)
    fail("thumbprint", `the thumbprint is neither SHA-1 nor SHA-256. ${THUMBPRINT_FORM}`);
  const [name, namespace] = [text("secretname"), text("secretnamespace")];
  if (name !== undefined && namespace === undefined)
    fail("secretname", "the Secret has no namespace. Add secret-namespace (secretNamespace in YAML)");
  return {
    server,
    endpoint: `${isIPv6(host) ? `[${host}]` : host.toLowerCase()}:${Number(port)}`,
    datacenters: (text("datacenters") ?? "").split(",").flatMap((each) => each.trim() || []),
    user: text("user"),
    password: keysWith("password").get("password")?.value || undefined,
    // As upstream, a global true beats a vCenter's own false.
    insecure: [global, own].map((keys) => isInsecure(keys, origin)).includes(true),
    caFile: text("cafile"),
    thumbprint,
    secret: name !== undefined && namespace !== undefined ? { namespace, name } : undefined,
    secretsDirectory: text("secretsdirectory"),
  };
}

function isInsecure(keys: Keys, origin: string): boolean {
  const { value = "", line } = keys.get("insecureflag") ?? {};
  const flag = z.stringbool({ truthy: TRUE, falsy: FALSE }).safeParse(value.trim()).data;
  return flag ?? failAt(origin, line, "the insecure flag is neither true nor false. Write one of those");
}

/** Two sections for one vCenter would list a VM twice, and so make its match ambiguous. */
function mergeSameEndpoint(all: Described[]): Described[] {
  const merged = new Map<string, Described>();
  for (const each of all) {
    const first = merged.get(each.endpoint) ?? each;
    const whole = first.datacenters.length === 0 || each.datacenters.length === 0;
    merged.set(each.endpoint, {
      ...first,
      datacenters: whole ? [] : [...new Set([...first.datacenters, ...each.datacenters])],
    });
  }
  return [...merged.values()];
}
