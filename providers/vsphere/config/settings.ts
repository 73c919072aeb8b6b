import type { ObjectRef } from "../../../src/provider/interface.ts";

/** All that is needed to talk to one vCenter. */
export interface Settings {
  /** `host:port`, with an IPv6 host in brackets. */
  endpoint: string;
  /** Empty for all. */
  datacenters: string[];
  user: string;
  password: string;
  /** The login in a Secret, where the file has one of its own too. Upstream's manifest has placeholders there. */
  fallback?: { user: string; password: string };
  /** Why that Secret could not be used. It matters once the file's login is refused. */
  fallbackProblem?: string;
  insecure: boolean;
  ca: string | undefined;
  /** Hex digits in upper case, without colons. */
  thumbprint: string | undefined;
}

/** One vCenter as vsphere.conf describes it, before any Secret or CA file is read. */
export interface Described extends Omit<Settings, "user" | "password" | "fallback" | "fallbackProblem" | "ca"> {
  /** As written, since the Secret's keys are made from it. */
  server: string;
  user: string | undefined;
  password: string | undefined;
  caFile: string | undefined;
  secret: ObjectRef | undefined;
  secretsDirectory: string | undefined;
}

/** A key's value and where it stands. Keys have been through `fold`. */
export type Keys = Map<string, { value: string; line: number }>;

export interface Sections {
  global: Keys;
  vCenters: Map<string, Keys>;
}

export const CREDENTIAL_KEYS = ["user", "password"];

/** The logins to try, in the cloud controller manager's order. The next is tried only after `InvalidLogin`. */
export function loginsOf(settings: Settings): Settings[] {
  return settings.fallback ? [settings, { ...settings, ...settings.fallback }] : [settings];
}
