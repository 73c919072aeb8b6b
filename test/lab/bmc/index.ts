/** BMCs for the lab: OpenStack's Redfish emulator, sushy-tools. What it lacks is in `stand-in.ts`. */
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { request } from "node:https";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { createAuthority } from "../certs.ts";
import { Child, freePort } from "../process.ts";
import { eventually } from "../wait.ts";
import { installSushy } from "./install.ts";

export type Power = "On" | "Off";

export interface BmcOptions {
  directory: string;
  /** They start with their power on. */
  systems?: { uuid: string; name: string }[];
  /** A reset takes effect. The BMC shows the new state only once this has resolved. */
  onPower?: (uuid: string, state: Power) => unknown;
  /** How long a reset takes. The emulator's own choice is 1 to 11 s. */
  resetMs?: number;
}

export type Bmcs = Awaited<ReturnType<typeof startBmcs>>;

const LOGIN = { username: "fencer", password: "lab-bmc-password" };

/** One Redfish service on loopback, with a system for each host. */
export async function startBmcs({ directory: parent, systems = [], onPower, resetMs }: BmcOptions) {
  mkdirSync(parent, { recursive: true });
  const directory = mkdtempSync(join(parent, "bmc-"));
  const [packages, authority, port] = await Promise.all([installSushy(), createAuthority("bmc-ca"), freePort()]);
  const { certPem, keyPem } = await authority.issue();
  const [cert, key] = [join(directory, "tls.crt"), join(directory, "tls.key")];
  writeFileSync(cert, certPem);
  writeFileSync(key, keyPem);
  const script = [join(import.meta.dirname, "emulator.py"), directory, LOGIN.username, LOGIN.password];
  const flags = ["--fake", "-i", "127.0.0.1", "-p", String(port), "--ssl-certificate", cert, "--ssl-key", key];
  const child = new Child("python3", [...script, ...flags], { env: { ...process.env, PYTHONPATH: packages } });
  const address = `https://127.0.0.1:${port}`;

  async function call(method: string, path: string, body?: object) {
    const headers = { "content-type": "application/json" };
    const options = { method, headers, ca: authority.caPem, auth: `${LOGIN.username}:${LOGIN.password}`, agent: false };
    const [reply] = await once(request(address + path, options).end(JSON.stringify(body)), "response");
    if (reply.resume().statusCode >= 300) throw new Error(`sushy-tools answered ${reply.statusCode}:\n${child.stderr}`);
  }

  const names = new Map<string, string>();
  let last: Promise<unknown> = Promise.resolve();
  /** Changes land in the order of the calls. */
  function setPower(uuid: string, power_state: Power): Promise<void> {
    const put = () => call("PUT", "/lab/systems", { uuid, name: names.get(uuid) ?? uuid, power_state });
    const done = last.then(() => (child.running ? put() : undefined));
    last = done.catch(() => {});
    return done;
  }
  function add({ uuid, name }: { uuid: string; name: string }) {
    names.set(uuid, name);
    return setPower(uuid, "On");
  }

  const resets: { uuid: string; state: Power }[] = [];
  const timers: NodeJS.Timeout[] = [];
  createInterface(child.process.stdout!).on("line", (line) => {
    if (!line.startsWith("{")) return;
    const { uuid, power_state: state, apply_time } = JSON.parse(line);
    resets.push({ uuid, state });
    const apply = async () => {
      await onPower?.(uuid, state);
      await setPower(uuid, state);
    };
    timers.push(setTimeout(apply, resetMs ?? Math.max(0, apply_time * 1000 - Date.now())));
  });

  await Promise.race([
    eventually(() => !child.running || call("GET", "/redfish/v1/Systems"), { what: "sushy-tools" }),
    child.exited.then(({ stderr }) => Promise.reject(new Error(`sushy-tools exited:\n${stderr}`))),
  ]);
  for (const system of systems) await add(system);
  return {
    address,
    /** The `stringData` of its Secret. */
    secret: { ...LOGIN, "ca.crt": authority.caPem },
    thumbprint: new X509Certificate(certPem).fingerprint256,
    /** Each reset that it has accepted and that changes a system's power. */
    resets,
    add,
    setPower,
    async stop() {
      timers.forEach(clearTimeout);
      await last;
      await child.kill();
    },
  };
}
