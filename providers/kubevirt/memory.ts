/** What must outlive this process, the pods and the VM itself. It is stored where a tenant can edit it. */
import * as z from "zod";
import { parseMemory } from "../../src/provider/memory.ts";
import { isName, UID } from "./identity.ts";
import { FENCE_KINDS, RUN_STRATEGIES } from "./model.ts";

const LONGEST_MEMORY_CHARS = 65_536;
const uid = z.string().regex(UID);
const hostName = z.string().refine(isName);
const version = z.string().regex(/^\d{1,20}$/);

/** How a host stood when it was declared off. */
const mark = z.object({ bootId: z.string().optional(), heartbeat: z.string().optional() });

const process = z.object({
  /** The launcher pod's, or empty when we know only its host. */
  uid: z.union([uid, z.literal("")]),
  host: hostName,
  graceSeconds: z.number().int().nonnegative(),
  ended: z.enum(["terminated", "reaped", "fenced", "trusted"]).optional(),
  /** It ran no qemu. `ended` then says terminated, which a release that lacks this field can read. */
  unused: z.literal(true).optional(),
  /** An operator has said that it is off. */
  vouched: z.literal(true).optional(),
  mark: mark.optional(),
  /** Its host's, when we first saw it run. It can only raise a doubt. */
  bootId: z.string().optional(),
});

const boot = z.object({
  /** The VMI's. */
  uid,
  /** Any resourceVersion that the VMI had, which orders the boots of one name. */
  order: version,
  processes: z.array(process),
  /** The last host that the VMI named, if it has had several processes. It is only shown. */
  host: hostName.optional(),
  /** We saw the VMI final, so `processes` is complete. */
  finished: z.literal(true).optional(),
  moved: z.literal(true).optional(),
  /** It ended before it was handed to a host. */
  unused: z.literal(true).optional(),
  /** We set out to delete it while it waited for a host. */
  cancelled: z.literal(true).optional(),
});

const fence = z.object({
  host: hostName,
  kind: z.enum(FENCE_KINDS),
  /** The host's resourceVersion and heartbeat when the fence was first seen. */
  version,
  heartbeat: z.string().optional(),
  writtenAt: z.number().optional(),
  lapsed: z.literal(true).optional(),
});

const confirmation = z.object({
  request: z.string(),
  hosts: z.array(z.object({ name: hostName, heartbeat: z.string().optional(), ready: z.literal(true).optional() })),
  /** The one of them that has been heard from since. */
  heard: hostName.optional(),
});

const memory = z.object({
  /** The id of the VM that this is about. */
  vm: z.string(),
  /** Oldest first: each boot that is not yet proven over, the last one that ran, and the last one. */
  boots: z.array(boot),
  /** The last one other than Halted. */
  runStrategy: z.enum(RUN_STRATEGIES).optional(),
  /** Where the VM was seen, once that is known to be this cluster's namespace. */
  namespace: z.string().optional(),
  /** On the hosts that may still run a qemu of the VM. */
  fences: z.array(fence).optional(),
  /** The `confirmFenced` request that stands. */
  confirmation: confirmation.optional(),
});

export type Memory = z.output<typeof memory>;
export type Mark = z.output<typeof mark>;
export type StoredFence = z.output<typeof fence>;
export type Confirmation = z.output<typeof confirmation>;
export type EndProof = NonNullable<z.output<typeof process>["ended"]>;

export function readMemory(text: string | undefined, vmId: string): Memory | undefined {
  const parsed = parseMemory(memory, text, LONGEST_MEMORY_CHARS);
  return parsed?.vm === vmId ? parsed : undefined;
}
