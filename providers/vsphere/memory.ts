import { hash } from "node:crypto";
import * as z from "zod";
import { parseMemory } from "../../src/provider/memory.ts";

/** Older releases read no more than this, and a VM's 60 disks fit. */
const LONGEST = 1000;
const MOST_DEVICE_KEYS = 60;
const MOST_SUSPECTS = 32;
const DIGEST_LENGTH = 6;

const id = z.string().regex(/^[\w:.-]{1,80}$/);
const shape = z.object({
  /** The VM's id as the controller knows it. */
  of: z.string(),
  /** `about.instanceUuid`, since the two references below mean nothing in another vCenter. */
  vCenter: id,
  vmId: id,
  host: id.optional(),
  /** The host that may still run it, whatever vCenter shows. */
  ranOn: id.optional(),
  /** It was off when first seen, and has not been shown clear of the hosts that vSphere HA has lost. */
  unseen: z.literal(true).optional(),
  /** Other hosts that HA may have taken this boot from, and that have not let go. */
  suspects: z.array(id).max(MOST_SUSPECTS).readonly().optional(),
  /** A person has said that this boot is off, and a recovery rests on that. */
  fenced: z.literal(true).optional(),
  boot: z.string().max(64).optional(),
  /** Handles once found on the VM, each as a short digest followed by its device key in base 36. */
  seen: z.string().optional().catch(undefined),
});

/** Where a VM was last seen. It says where to look and by which keys, and alone proves nothing. */
export type Memory = z.infer<typeof shape>;

export function readMemory(text: string | undefined, vm: string): Memory | undefined {
  const memory = parseMemory(shape, text, LONGEST);
  return memory?.of === vm ? memory : undefined;
}

export function writeMemory(memory: Memory): string {
  const { of, vCenter, vmId, host, ranOn, unseen, fenced, boot, seen } = memory;
  const suspects = memory.suspects?.length ? memory.suspects.toSorted().slice(0, MOST_SUSPECTS) : undefined;
  const rest = { of, vCenter, vmId, host, ranOn, unseen, suspects, fenced, boot };
  // Device keys give way, since a lost one can only hold a detach up.
  const room = LONGEST - JSON.stringify({ ...rest, seen: "" }).length;
  const fitted = seen && seen.length > room ? seen.slice(0, Math.max(0, seen.lastIndexOf(" ", room))) : seen;
  return JSON.stringify({ ...rest, seen: fitted });
}

/** A later boot is clear of them. The record may itself be of a later one, by a replica whose watch was ahead. */
export function suspectsIn(memory: Memory | undefined, boot: string | undefined): readonly string[] {
  const holds = boot === undefined || boot === memory?.boot || Date.parse(memory?.boot ?? "") > Date.parse(boot);
  return (holds && memory?.suspects) || [];
}

const digestOf = (handle: string): string => hash("sha256", handle, "base64url").slice(0, DIGEST_LENGTH);

export function encodeDeviceKeys(deviceKeys: ReadonlyMap<string, number>): string | undefined {
  const entries = [...deviceKeys].map(([handle, key]) => digestOf(handle) + key.toString(36));
  return entries.toSorted().slice(0, MOST_DEVICE_KEYS).join(" ") || undefined;
}

export function seenAt(memory: Memory | undefined, handle: string): number | undefined {
  if (memory?.seen === undefined) return undefined;
  const digest = digestOf(handle);
  const key = memory.seen
    .split(" ")
    .find((entry) => entry.startsWith(digest))
    ?.slice(DIGEST_LENGTH);
  return key !== undefined && /^[0-9a-z]{1,6}$/.test(key) ? Number.parseInt(key, 36) : undefined;
}
