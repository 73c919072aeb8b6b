import { randomUUID } from "node:crypto";
import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Detour, InfraOptions, LabInfra } from "../infra.ts";
import { apiControls, diskControls, hostControls, type Settings, vmControls } from "./controls.ts";
import { type ApiVersion, startSimulator } from "./simulator.ts";

export { swapUuid } from "./controls.ts";
export type { ApiVersion };

export const BRIDGE_USER = "nodebridge@vsphere.local";
export const READ_ONLY_USER = "observer@vsphere.local";
/** Beyond the Read-only role, which every user has. */
export const BRIDGE_PRIVILEGES = [
  "Cns.Searchable",
  "Global.CancelTask",
  "VirtualMachine.Config.RemoveDisk",
  "VirtualMachine.Interact.PowerOff",
  "VirtualMachine.Interact.PowerOn",
];

export interface VSphereOptions extends InfraOptions {
  apiVersion?: ApiVersion;
  settings?: Settings;
}

export interface ConfigOptions {
  via?: Detour;
  readOnly?: boolean;
  /** One that `setUser` has made. */
  user?: string;
  /** The default is all of them. */
  datacenters?: string[];
}

export type VSphereInfra = Awaited<ReturnType<typeof startVSphere>>;

/** One vCenter with its hosts, and a stand-in for the vSphere CSI driver. */
export async function startVSphere({
  physics,
  directory: parent,
  apiVersion = "8.0.3",
  settings: initial = {},
}: VSphereOptions) {
  // Several vCenters may be given one folder.
  const directory = mkdtempSync(join(parent, "vcenter-"));
  const simulator = await startSimulator({ physics, directory }, apiVersion);
  const { order, upstream, instanceUuid, stop } = simulator;
  const passwords = new Map<string, string>();

  /** Adds or changes a user. Open logins outlive a new password, and files written before keep the old one. */
  async function setUser(name: string, changes: { password?: string; privileges?: string[] }): Promise<void> {
    passwords.set(name, changes.password ?? passwords.get(name) ?? randomUUID());
    await order("setUser", { name, password: passwords.get(name), privileges: changes.privileges });
  }

  function write(extension: string, text: string): string {
    const path = join(directory, `${randomUUID()}.${extension}`);
    writeFileSync(path, text, { mode: 0o600 });
    return path;
  }

  /** This vCenter's part of a vsphere.conf. Join several to name several vCenters. */
  function configSection({ via = upstream, readOnly, datacenters, ...options }: ConfigOptions = {}): string {
    const { user = readOnly ? READ_ONLY_USER : BRIDGE_USER } = options;
    const { hostname: server, port } = new URL(via.url);
    const settings = {
      server,
      port,
      user,
      password: passwords.get(user)!,
      "ca-file": write("pem", via.caPem),
      ...(datacenters && { datacenters: datacenters.join(", ") }),
    };
    const lines = Object.entries(settings).map(([key, value]) => `${key} = ${JSON.stringify(value)}\n`);
    return `[VirtualCenter "vcenter-${port}"]\n${lines.join("")}`;
  }

  await order("configure", { set: initial });
  await setUser(BRIDGE_USER, { privileges: BRIDGE_PRIVILEGES });
  await setUser(READ_ONLY_USER, { privileges: ["Cns.Searchable"] });
  return {
    ...vmControls(simulator),
    ...hostControls(simulator),
    ...diskControls(simulator),
    ...apiControls(simulator),
    type: "vsphere" as const,
    driver: "csi.vsphere.vmware.com",
    upstream,
    instanceUuid,
    setUser,
    passwordOf: (user: string) => passwords.get(user)!,
    configSection,
    providerConfig: async (options?: ConfigOptions) => ({
      name: "vsphere",
      type: "vsphere",
      configFile: write("conf", configSection(options)),
    }),
    /** Refused attempts count too. */
    bridgeWrites: () => order<Awaited<ReturnType<LabInfra["bridgeWrites"]>>>("writes"),
    stop,
  } satisfies LabInfra & Record<string, unknown>;
}
