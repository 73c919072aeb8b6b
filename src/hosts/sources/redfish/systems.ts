/** The three things that we ask of a BMC: its systems, one system, and a hard power-off. */
import * as z from "zod";
import { messageOf, UnansweredError } from "../../../support/errors.ts";
import { parseUuid, swapByteOrder } from "../../../support/uuid.ts";
import { errorOf, link, parse, succeeded } from "./replies.ts";
import type { Session } from "./session.ts";
import { BmcError } from "./wire.ts";

const MOST_SYSTEMS = 256;
const MOST_PAGES = 32;

/** Firmware gives these when nobody has set a UUID. The last is AMI's. */
const PLACEHOLDERS = /^([f-]+|00020003-0004-0005-0006-000700080009)$/;

export interface System {
  path: string;
  /** From `identityOf`. */
  uuid: string | undefined;
  power: string | undefined;
  /** Where to send a ForceOff, if it takes one. */
  resetTarget: string | undefined;
}

/** The same for both byte orders of a UUID. Undefined if it can't tell one machine from another. */
export function identityOf(text: string | undefined): string | undefined {
  const uuid = parseUuid(text);
  const [first] = uuid ? [uuid, swapByteOrder(uuid)].toSorted() : [];
  return first && !PLACEHOLDERS.test(first) ? first : undefined;
}

const collection = z.object({ Members: z.array(link), "Members@odata.nextLink": z.string().nullish() });
const reset = z.object({ target: z.string(), "ResetType@Redfish.AllowableValues": z.array(z.string()).nullish() });
const computerSystem = z.object({
  UUID: z.string().nullish(),
  PowerState: z.string().nullish(),
  Actions: z.object({ "#ComputerSystem.Reset": reset }).optional().catch(undefined),
});

export async function readSystem(session: Session, path: string): Promise<System> {
  const reply = await session.call({ operation: "read", method: "GET", path });
  const { UUID, PowerState, Actions } = parse(computerSystem, reply, "a system");
  const action = Actions?.["#ComputerSystem.Reset"];
  const allowed = action?.["ResetType@Redfish.AllowableValues"]?.includes("ForceOff") ?? true;
  const resetTarget = allowed ? action?.target : undefined;
  return { path, uuid: identityOf(UUID ?? undefined), power: PowerState ?? undefined, resetTarget };
}

/** R2: all of them or an error, since a missing one could be a duplicate. */
export async function listSystems(session: Session): Promise<System[]> {
  const paths = new Set<string>();
  let path: string | null | undefined = (await session.root()).Systems;
  for (let pages = 1; path; pages++) {
    const reply = await session.call({ operation: "list", method: "GET", path });
    const page: z.output<typeof collection> = parse(collection, reply, "its list of systems");
    for (const member of page.Members) paths.add(member);
    if (paths.size > MOST_SYSTEMS || pages > MOST_PAGES)
      throw new BmcError("BmcBadReply", `lists over ${MOST_SYSTEMS} systems, or on over ${MOST_PAGES} pages`);
    path = page["Members@odata.nextLink"];
  }
  const systems: System[] = [];
  for (const each of paths) systems.push(await readSystem(session, each));
  return systems;
}

export async function sendForceOff(session: Session, path: string, guard: () => void): Promise<void> {
  let sent = false;
  const beforeSend = (): void => {
    guard();
    sent = true;
  };
  const json = { ResetType: "ForceOff" };
  const reply = await session
    .call({ operation: "forceOff", method: "POST", path, json, beforeSend })
    .catch((error: unknown) => {
      const open = sent && error instanceof BmcError && error.reason !== "BmcLoginRefused";
      throw open ? new UnansweredError(messageOf(error)) : error;
    });
  if (succeeded(reply)) return;
  const error = errorOf(reply, "ForceOff");
  // R9: only a 4xx, or "not implemented", says that nothing was done.
  throw (reply.status >= 400 && reply.status < 500) || reply.status === 501
    ? error
    : new UnansweredError(error.message);
}
