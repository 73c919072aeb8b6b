/** For a node whose VM is in doubt: which clue names which VM, and which VM an operator may name. */
import type { Identity } from "../../cluster/nodevm.ts";
import { because } from "../../policy/reasons.ts";
import { nameIt, stuckBecause } from "../../policy/stuck-reasons.ts";
import type { ObservedVm } from "../../policy/types.ts";
import { type NodeIdentifiers, PROVIDER_ERROR } from "../../provider/interface.ts";
import { clip } from "../../support/text.ts";
import type { Context } from "../context.ts";
import type { Snapshot } from "./cluster-reads.ts";
import { type Match, matchByNode } from "./identify.ts";
import { otherHoldersOf } from "./nodeless-vms.ts";

const MOST_IDS = 4;

/**
 * A tenant can write a request, so the name is never looked up. It only chooses among VMs that a provider has tied to
 * this node and lets us touch: the one of the Node's own identifiers, or else the holders of its volumes.
 */
async function nameableVms(context: Context, before: Snapshot, recorded?: Identity): Promise<Identity[]> {
  const { identity, doubt } = await matchByNode(before.providers, before);
  if (identity && !identity.missing) return [identity];
  // The search for holders walks every VM, which only a node that may be dead is worth.
  if (!before.fresh || (doubt && doubt !== because.noProvider)) return [];
  const { providerId, systemUuid } = before.node ?? {};
  const holders = await otherHoldersOf(context, before.name, undefined, before.claimed);
  // The detach takes away the grounds on which a VM was named, while its request still stands.
  if (recorded?.named && !holders.some(({ id }) => id === recorded.id)) holders.push(recorded);
  return holders.map((holder) => ({ ...holder, providerId, systemUuid, csiNodeIds: [] }));
}

/** The VM that the request names, or why it does not count. */
export async function namedVm(context: Context, before: Snapshot, name: string, recorded?: Identity): Promise<Match> {
  const nameable = await nameableVms(context, before, recorded);
  const [identity, ...namesakes] = nameable.filter((each) => each.name === name);
  if (identity && namesakes.length === 0) return { identity: { ...identity, named: true } };
  const others = nameable.map((each) => each.name).filter((each) => each !== name);
  return { doubt: stuckBecause.notNameable(clip(name, 100), others) };
}

/** Adds to a verdict what each clue names, and, if naming a VM would settle it, the command for that. */
export async function withClues(context: Context, before: Snapshot, vm: ObservedVm): Promise<ObservedVm> {
  const { inspection } = vm;
  const { reason } = inspection;
  if (reason === PROVIDER_ERROR || reason === because.matchChanged.reason || before.exclusion) return vm;
  if (before.providers.some((each) => each.secondHand)) return vm;
  // Another cloud's node.
  if (reason === because.noProvider.reason && before.attachments.length === 0) return vm;
  const clues = await Promise.all(cluesOf(before).map(([label, clue]) => describeClue(before, label, clue)));
  const nameable = (await nameableVms(context, before)).filter(
    ({ id }) => !vm.identity?.named || id !== vm.identity.id,
  );
  const [only, ...others] = nameable;
  const holders = nameable.filter(({ name }) => !clues.some((clue) => clue.endsWith(` VM ${name}.`)));
  const evidence = [...inspection.evidence, ...clues, ...holders.map(({ name }) => `VM ${name} holds its volume.`)];
  const clueless =
    reason === because.noProvider.reason && clues.length === 0 && !before.node
      ? stuckBecause.noClue(before.attachments)
      : undefined;
  const remedy = only && others.length === 0 ? { remedy: nameIt(only.name), benign: undefined } : {};
  return { ...vm, inspection: { ...inspection, ...clueless, ...remedy, evidence } };
}

function cluesOf({ node, csiNode, attachments, providers }: Snapshot): [string, Partial<NodeIdentifiers>][] {
  const { providerId, systemUuid } = node ?? {};
  const registered = (csiNode?.ids ?? []).filter(({ driver }) => providers.some((p) => p.drivers.includes(driver)));
  const ids = new Set([...registered.map(({ id }) => id), ...attachments.flatMap(({ nodeId }) => nodeId ?? [])]);
  const clues: [string, Partial<NodeIdentifiers>][] = [];
  if (providerId) clues.push([`The providerID ${clip(providerId, 100)}`, { providerId }]);
  if (systemUuid) clues.push([`The system UUID ${clip(systemUuid, 100)}`, { systemUuid }]);
  for (const id of [...ids].toSorted().slice(0, MOST_IDS))
    clues.push([`The CSI node id ${clip(id, 100)}`, { csiNodeIds: [id] }]);
  return clues;
}

/** From the providers' caches: this is for people, and no step rests on it. */
async function describeClue({ name, providers }: Snapshot, label: string, clue: Partial<NodeIdentifiers>) {
  const identifiers = { nodeName: name, csiNodeIds: [], annotations: {}, ...clue };
  const answers = await Promise.all(providers.map((provider) => provider.identify(identifiers, false)));
  for (const answer of answers) if (answer.kind === "matched") return `${label} names VM ${answer.vm.name}.`;
  const doubt = answers.find((answer) => answer.kind === "unknown");
  return doubt ? `${label}: ${doubt.message}` : `${label} names no VM.`;
}
