/** What must outlive this process, the pods and the VM itself. It is stored where a tenant can edit it. */
import * as z from "zod";
import { isName, UID } from "./identity.ts";
import { RUN_STRATEGIES } from "./model.ts";

const LONGEST_MEMORY_CHARS = 65_536;
const uid = z.string().regex(UID);

const process = z.object({
  /** The launcher pod's, or empty when we know only its host. */
  uid: z.union([uid, z.literal("")]),
  host: z.string().refine(isName),
  graceSeconds: z.number().int().nonnegative(),
  ended: z.enum(["terminated", "reaped", "fenced", "trusted"]).optional(),
  /** It ran no qemu. `ended` then says terminated, which a release that lacks this field can read. */
  unused: z.literal(true).optional(),
  /** An operator has said that it is off. */
  vouched: z.literal(true).optional(),
});

const boot = z.object({
  /** The VMI's. */
  uid,
  /** Any resourceVersion that the VMI had, which orders the boots of one name. */
  order: z.string().regex(/^\d{1,20}$/),
  processes: z.array(process),
  /** We saw the VMI final, so `processes` is complete. */
  finished: z.literal(true).optional(),
  moved: z.literal(true).optional(),
  /** It ended before it was handed to a host. */
  unused: z.literal(true).optional(),
  /** We set out to delete it while it waited for a host. */
  cancelled: z.literal(true).optional(),
});

const memory = z.object({
  /** The id of the VM that this is about. */
  vm: z.string(),
  /** Oldest first: each boot that is not yet proven over, the last one that ran, and the last one. */
  boots: z.array(boot),
  /** The last one other than Halted. */
  runStrategy: z.enum(RUN_STRATEGIES).optional(),
  /** The absence rule's wait has been served. Its other conditions are read anew each time. */
  absent: z.literal(true).optional(),
});

export type Memory = z.output<typeof memory>;
export type Ending = NonNullable<z.output<typeof process>["ended"]>;

/** Memory that is damaged, or about another VM, counts as none. */
export function readMemory(text: string | undefined, vmId: string): Memory | undefined {
  if (text === undefined || text.length > LONGEST_MEMORY_CHARS) return undefined;
  try {
    const parsed = memory.parse(JSON.parse(text));
    return parsed.vm === vmId ? parsed : undefined;
  } catch {
    return undefined;
  }
}

export function writeMemory(value: Memory): string {
  return JSON.stringify(value);
}
