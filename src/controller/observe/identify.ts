/** Which VM is this node's, and which others have had its name. */
import type { Attachment, CsiNodeInfo, NodeInfo } from "../../cluster/objects.ts";
import type { EarlierIdentity, Identity, NodeStatus } from "../../cluster/nodevm.ts";
import {
  type Cause,
  causeOf,
  NO_POSITIVE_CONTROL,
  type NodeIdentifiers,
  type Provider,
  PROVIDER_ERROR,
  type Volume,
} from "../../provider/interface.ts";
import { because } from "../../policy/reasons.ts";
import { providerNamed } from "../context.ts";

export interface Subject {
  name: string;
  node: NodeInfo | undefined;
  csiNode: CsiNodeInfo | undefined;
  attachments: readonly Attachment[];
  volumes: readonly Volume[];
  fresh: boolean;
  /** What has come of a request that names the VM. */
  named?: Match;
}

export interface Identities {
  current: Identity | undefined;
  /** Set when `current` is missing or must not be trusted now. */
  doubt: Cause | undefined;
  earlier: EarlierIdentity[];
  /** UIDs of attachments that were made for a VM that we can't name. */
  unplaced: Set<string>;
}

export type Match = { identity: Identity; doubt?: undefined } | { identity?: undefined; doubt: Cause };
type IdentifiersFor = (provider: Provider) => NodeIdentifiers;

const sameVm = (a: Identity, b: Identity): boolean => a.provider === b.provider && a.id === b.id;
const idsOfBoth = (a: Identity, b: Identity): string[] => [...new Set([...a.csiNodeIds, ...b.csiNodeIds])];

export async function identify(
  providers: readonly Provider[],
  subject: Subject,
  status: NodeStatus,
): Promise<Identities> {
  const configured = (identity: Identity): boolean => providers.some((each) => each.name === identity.provider);
  const recorded = status.vm && configured(status.vm) ? status.vm : undefined;
  const uids = subject.attachments.map((attachment) => attachment.uid);
  const { identity, doubt } =
    (await operatorsVm(providers, subject, recorded)) ?? (await currentVm(providers, subject, recorded));
  const current = identity ?? recorded;

  let earlier = (status.earlier ?? []).filter(configured);
  if (recorded && current && !recorded.missing && !sameVm(recorded, current)) {
    earlier = [{ ...recorded, attachments: uids }, ...earlier];
  }
  earlier = earlier
    .map((each) => ({ ...each, attachments: each.attachments.filter((uid) => uids.includes(uid)) }))
    // Until the new VM is confirmed, the kubelet that we listen to may be the old one's.
    .filter((each) => (each.attachments.length > 0 || !current?.confirmed) && !(current && sameVm(each, current)));

  const identities = { current, doubt, earlier, unplaced: new Set<string>() };
  if (!doubt) await placeAttachments(providers, subject, identities);
  return identities;
}

/** By what the Node says of itself, without any CSI node id. */
export function matchByNode(providers: readonly Provider[], subject: Subject): Promise<Match> {
  const { providerId, systemUuid, idAnnotations: annotations = {} } = subject.node ?? {};
  const identifiers = { nodeName: subject.name, providerId, systemUuid, csiNodeIds: [], annotations };
  return match(providers, () => identifiers, subject, subject.fresh);
}

/** R10: an operator's word stands until the Node's identifiers change, or come to fit another VM. */
async function operatorsVm(
  providers: readonly Provider[],
  subject: Subject,
  recorded: Identity | undefined,
): Promise<Match | undefined> {
  const { named, node } = subject;
  if (named)
    return named.identity && recorded && sameVm(recorded, named.identity)
      ? { identity: { ...recorded, ...named.identity, csiNodeIds: recorded.csiNodeIds } }
      : named;
  if (!recorded?.named || !node) return undefined;
  if (node.providerId !== recorded.providerId || node.systemUuid !== recorded.systemUuid) return undefined;
  const { identity, doubt } = await matchByNode(providers, subject);
  if (doubt && doubt !== because.noProvider) return { doubt };
  return identity && !identity.missing && !sameVm(identity, recorded) ? undefined : { identity: recorded };
}

async function currentVm(
  providers: readonly Provider[],
  subject: Subject,
  recorded: Identity | undefined,
): Promise<Match> {
  const known = recorded?.missing ? undefined : recorded;
  if (known && !subject.node) return { identity: known };
  const identifiers: IdentifiersFor = (provider) => identifiersOf(provider, subject, recorded);
  const vanished = (found: Match): boolean =>
    (found.identity?.missing === true || found.doubt === because.noProvider) &&
    !identifiersChanged(known, subject.node);

  let found = await match(providers, identifiers, subject, false, known);
  const agrees = known && (vanished(found) || (found.identity && sameVm(known, found.identity)));
  if (subject.fresh && !agrees) found = await match(providers, identifiers, subject, true, known);

  if (known && vanished(found)) {
    // R2: a new id of its own must not pass for an earlier VM's, which can count as gone while the Node exists.
    // R4: in the cache, a successor's CSINode may be ahead of its Node.
    const own = subject.fresh && isByCsiNode(found.identity, known, subject) ? found.identity : undefined;
    return { identity: own ? { ...known, csiNodeIds: idsOfBoth(known, own) } : known };
  }
  if (!found.identity || !recorded) return found;
  if (sameVm(recorded, found.identity))
    return { identity: { ...recorded, ...found.identity, csiNodeIds: idsOfBoth(recorded, found.identity) } };
  // A lagging cache must not make us forget the VM that we know.
  return subject.fresh || !known ? found : { doubt: because.matchChanged };
}

/** An id that only an attachment gives may be another hidden VM's. */
function isByCsiNode(found: Identity | undefined, known: Identity, { csiNode }: Subject): boolean {
  const isListed = (id: string): boolean => csiNode?.ids.some((each) => each.id === id) === true;
  return found?.provider === known.provider && found.csiNodeIds.every(isListed);
}

function identifiersChanged(identity: Identity | undefined, node: NodeInfo | undefined): boolean {
  const differ = (a?: string, b?: string): boolean => a !== undefined && b !== undefined && a !== b;
  return differ(identity?.providerId, node?.providerId) || differ(identity?.systemUuid, node?.systemUuid);
}

function identifiersOf(provider: Provider, subject: Subject, recorded: Identity | undefined): NodeIdentifiers {
  const { name, node, csiNode, attachments } = subject;
  const owned = ({ driver }: { driver: string }): boolean => provider.drivers.includes(driver);
  let csiNodeIds = csiNode?.ids.filter(owned).map(({ id }) => id) ?? [];
  // An attachment may be an earlier VM's, so its id speaks for the node only when nothing else does.
  if (csiNodeIds.length === 0 && !node?.providerId && !node?.systemUuid) {
    csiNodeIds = recorded?.provider === provider.name ? recorded.csiNodeIds.slice(0, 1) : [];
    const ids = attachments.filter(owned).flatMap((attachment) => attachment.nodeId ?? []);
    if (csiNodeIds.length === 0) csiNodeIds = ids.toSorted().slice(0, 1);
  }
  const { providerId, systemUuid } = node ?? recorded ?? {};
  return { nodeName: name, providerId, systemUuid, csiNodeIds, annotations: node?.idAnnotations ?? {} };
}

async function match(
  providers: readonly Provider[],
  identifiersFor: IdentifiersFor,
  subject: Subject,
  fresh: boolean,
  known?: Identity,
): Promise<Match> {
  // Only its own provider is asked anew about a node that we know, so that a slow one holds up no other.
  const own = known && !identifiersChanged(known, subject.node) ? known.provider : undefined;
  const answers = await Promise.all(
    providers.map((provider) =>
      ask(provider, identifiersFor(provider), fresh, (own ?? provider.name) === provider.name),
    ),
  );
  const doubts = answers.flatMap((answer) => answer?.doubt ?? []);
  const matched = answers.flatMap((answer) => (answer?.identity && !answer.identity.missing ? answer.identity : []));
  const missing = answers.flatMap((answer) => (answer?.identity?.missing ? answer.identity : []));
  if (matched.length > 1) return { doubt: because.severalProviders(matched) };
  const doubt = matched[0] ? doubts.find((each) => each.reason !== PROVIDER_ERROR) : doubts[0];
  if (doubt) return { doubt };
  if (matched[0]) return { identity: matched[0] };
  const candidates = missing.length > 1 && fresh ? await withPositiveControl(providers, missing, subject) : missing;
  if (candidates.length > 1 && fresh) return { doubt: because.severalProviders(candidates) };
  const identity = candidates[0] ?? missing[0];
  return identity ? { identity } : { doubt: because.noProvider };
}

/** Undefined if the provider has nothing to say. An error says nothing unless the node `mayBeIts`. */
async function ask(
  provider: Provider,
  identifiers: NodeIdentifiers,
  fresh: boolean,
  mayBeIts: boolean,
): Promise<Match | undefined> {
  const answer = await provider.identify(identifiers, fresh && mayBeIts);
  if (answer.kind === "foreign") return undefined;
  if (answer.kind === "unknown")
    return mayBeIts || answer.reason !== PROVIDER_ERROR ? { doubt: causeOf(answer) } : undefined;
  const { providerId, systemUuid, csiNodeIds } = identifiers;
  const identity = { provider: provider.name, id: answer.vm.id, name: answer.vm.name, providerId, systemUuid };
  return { identity: { ...identity, csiNodeIds: [...csiNodeIds], missing: answer.kind === "missing" || undefined } };
}

/** When several providers lack the VM, only one that shows itself to be the right place may speak of its absence. */
async function withPositiveControl(
  providers: readonly Provider[],
  missing: Identity[],
  subject: Subject,
): Promise<Identity[]> {
  const inquiry = { fresh: true, memory: undefined, nodeName: subject.name, nodeExists: subject.node !== undefined };
  const controlled = await Promise.all(
    missing.map(async (identity) => {
      const provider = providerNamed(providers, identity.provider);
      const volumes = subject.volumes.filter((volume) => provider?.drivers.includes(volume.driver));
      return (await provider?.inspect(identity, { ...inquiry, volumes }))?.reason !== NO_POSITIVE_CONTROL;
    }),
  );
  return missing.filter((_, index) => controlled[index]);
}

/** Finds the VM of each attachment whose CSI node id is not the current VM's. */
async function placeAttachments(
  providers: readonly Provider[],
  subject: Subject,
  identities: Identities,
): Promise<void> {
  const unknownIds = new Set<string>();
  for (const { nodeId, driver, uid } of subject.attachments) {
    const { current, earlier } = identities;
    if (!current || nodeId === undefined || current.csiNodeIds.includes(nodeId)) continue;
    let owner = earlier.find((each) => each.csiNodeIds.includes(nodeId));
    if (!owner && !unknownIds.has(nodeId)) {
      const owners = providers.filter((provider) => provider.drivers.includes(driver));
      const identifiers = { nodeName: subject.name, csiNodeIds: [nodeId], annotations: {} };
      const { identity, doubt } = await match(owners, () => identifiers, subject, subject.fresh);
      // An id that fits no VM is why the operator has had to name one.
      const adopted = current.named && subject.fresh && (identity?.missing ?? doubt === because.noProvider);
      if (adopted || (identity && sameVm(identity, current))) {
        identities.current = { ...current, csiNodeIds: [...current.csiNodeIds, nodeId] };
        continue;
      }
      if (identity && (subject.fresh || !identity.missing)) {
        owner = earlier.find((each) => sameVm(each, identity));
        if (owner) owner.csiNodeIds = [...owner.csiNodeIds, nodeId];
        else earlier.push((owner = { ...identity, attachments: [] }));
      }
    }
    if (!owner) {
      unknownIds.add(nodeId);
      identities.unplaced.add(uid);
    } else if (!owner.attachments.includes(uid)) owner.attachments.push(uid);
  }
}
