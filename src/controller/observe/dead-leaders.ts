/** Reads the Leases that a dead node's pods may hold. The reads go on beside the loop, so that no step waits for them. */
import type { ClusterCache } from "../../cluster/cache.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { attacherLeaseName, type ElectionLease } from "../../cluster/election-leases.ts";
import { openRecovery, type RecordedLease, type Recovery } from "../../cluster/nodevm.ts";
import { type Death, heldLeaseOf, isFollowed, isUnmoved, withSighted } from "../../policy/dead-leaders.ts";
import { holderName, namesakeOf } from "../../policy/lease-holders.ts";
import { isDown } from "../../policy/predicates.ts";
import type { HeldLease, Observation, ObservedLeases } from "../../policy/types.ts";
import { messageOf } from "../../support/errors.ts";
import { within } from "../../support/within.ts";
import type { Context } from "../context.ts";

/** The first reads get this long to be in the recovery's first record, which outlives the pods and this leader. */
const FIRST_WAIT_MS = 250;
/** An answer within this shows the Leases as they were at the proof, with no clock to trust. */
const PROMPT_MS = 1000;
const COMMAND_WAIT_MS = 10_000;
const READ_AGAIN_MS = 5000;
const ANSWER_POLL_MS = 1000;
/** No Lease that is worth releasing lasts longer. */
const SEARCH_MS = 10 * 60_000;

interface Survey extends Omit<ObservedLeases, "recheckInMs"> {
  /** The namespaces whose reads failed, listed or not. */
  failed: readonly string[];
}

/** What is known of one death's Leases. `survey` and `reading` change when the reads end. */
export interface LeaseSearch {
  death: string;
  firstAtMs: number;
  askedAt: number;
  /** Kept, since the pods may be evicted before a read succeeds. */
  pods: Observation["pods"];
  survey?: Survey;
  reading?: Promise<void>;
}

type Seen = Pick<Observation, "name" | "read" | "at" | "wallMs" | "kubelet" | "vm" | "pods" | "status">;

/** `oneShot` waits for the answer. `asIfDead` is for a drill. */
export async function observeLeases(
  context: Context,
  seen: Seen,
  last: LeaseSearch | undefined,
  { oneShot = false, asIfDead = false }: { oneShot?: boolean; asIfDead?: boolean },
): Promise<{ search?: LeaseSearch; leases?: ObservedLeases }> {
  const { read, kubelet, vm, at, wallMs } = seen;
  if (kubelet.state !== "silent" && !asIfDead) return {};
  if (read !== "fresh" || !(isDown(vm) || asIfDead)) return { search: last };
  const recovery = asIfDead ? undefined : openRecovery(seen.status);
  const death = `${vm.identity?.id}/${vm.inspection.incarnation}`;
  let search = last?.death === death ? last : undefined;
  const sinceProofMs = wallMs - (recovery ? Date.parse(recovery.steps.recorded) : (search?.firstAtMs ?? wallMs));
  if (!(sinceProofMs < SEARCH_MS)) return { search };

  if (!search || oneShot || (!search.reading && isOpen(search) && at - search.askedAt >= READ_AGAIN_MS)) {
    const waitMs = oneShot ? COMMAND_WAIT_MS : search || recovery ? 0 : FIRST_WAIT_MS;
    search = ask(context, seen, { death, recovery, sinceProofMs }, search);
    if (search.reading && waitMs > 0) await within(context.clock, waitMs, search.reading);
  }
  const { reading, survey, askedAt } = search;
  if (!survey && !reading) return { search };
  const againInMs = isOpen(search) ? Math.max(1, askedAt + READ_AGAIN_MS - at) : undefined;
  const { sighted = [], held = [], vacant = [], unread = [] } = survey ?? {};
  return { search, leases: { sighted, held, vacant, unread, recheckInMs: reading ? ANSWER_POLL_MS : againInMs } };
}

/** It walks every record, so only for a node with an attach that has not finished. */
export function deadAttachers(
  cache: ClusterCache,
  { read, volumes }: Pick<Observation, "read" | "volumes">,
): Observation["deadAttachers"] {
  const drivers = new Set(volumes.flatMap(({ attachment, driver }) => (attachment?.attached === false ? driver : [])));
  if (read !== "fresh" || drivers.size === 0) return undefined;
  return [...cache.records.values()].flatMap(({ name: node, status: { findings = [] } }) =>
    findings.flatMap((finding) => {
      const lease = heldLeaseOf(finding) ?? "";
      const driver = [...drivers].find((each) => lease.endsWith(`/${attacherLeaseName(each)}`));
      return driver === undefined ? [] : { driver, lease, node };
    }),
  );
}

const isOpen = ({ survey }: LeaseSearch): boolean => !!survey && survey.held.length + survey.failed.length > 0;

function ask(
  context: Context,
  { name, wallMs, pods: present }: Seen,
  { death, recovery, sinceProofMs }: { death: string; recovery: Recovery | undefined; sinceProofMs: number },
  last: LeaseSearch | undefined,
): LeaseSearch {
  const askedAt = context.clock.now();
  const { firstAtMs = wallMs, pods = present, survey } = last ?? {};
  const recorded = recovery?.leases ?? [];
  const known = [...recorded, ...(survey?.sighted ?? []).filter(({ uid }) => !recorded.some((it) => it.uid === uid))];
  const attachers = [...pods.filter((pod) => pod.csiAttacher), ...known].map(({ namespace }) => namespace);
  const namespaces = [...new Set([...context.policy.releaseLeasesIn, ...attachers])];
  if (namespaces.length === 0) return { death, firstAtMs, askedAt, pods: [] };

  const evicted = (recovery?.pods ?? []).map((each) => {
    const [namespace = "", pod = ""] = each.split("/");
    return { namespace, name: pod };
  });
  const isLate = (): boolean => Boolean(last ?? recovery) || context.clock.now() - askedAt > PROMPT_MS;
  const dead = (): Death => {
    const provenAtMs = isLate() ? wallMs - sinceProofMs : undefined;
    return { node: name, owner: context.owner, pods: [...pods, ...evicted], provenAtMs };
  };
  const search: LeaseSearch = { death, firstAtMs, askedAt, pods, survey };
  search.reading = surveyOf(context, namespaces, known, dead, sinceProofMs).then((result) => {
    search.survey = result;
    search.reading = undefined;
  });
  return search;
}

/** Never rejects, and one namespace's failure does not keep another's Leases from being released. */
async function surveyOf(
  context: Context,
  namespaces: readonly string[],
  known: readonly RecordedLease[],
  deathNow: () => Death,
  sinceProofMs: number,
): Promise<Survey> {
  const { cluster, policy } = context;
  const errors = new Map<string, string>();
  const orNone = <T>(namespace: string, read: Promise<T[]>): Promise<T[]> =>
    read.catch((error: unknown) => (errors.set(namespace, messageOf(error)), []));

  const leases = (await Promise.all(namespaces.map((each) => orNone(each, leasesIn(context, each))))).flat();
  const death = deathNow();
  const sighted = withSighted(known, leases, death);
  const unmoved = leases.flatMap((lease) => {
    const first = sighted.find((each) => isUnmoved(lease, each) && isFollowed(each, sinceProofMs));
    return first ? [{ ...lease, pod: first.pod }] : [];
  });
  const held = await Promise.all(
    namespaces.map((namespace) => {
      const here = unmoved.filter((lease) => lease.namespace === namespace);
      return orNone(namespace, withNamesakes(cluster, here, death.node));
    }),
  );
  const listed = [...errors].filter(([namespace]) => policy.releaseLeasesIn.includes(namespace));
  return {
    sighted,
    held: held.flat(),
    vacant: leases.filter(({ holder }) => holder === "").map(({ uid }) => uid),
    unread: listed.map(([namespace, error]) => ({ namespace, error })),
    failed: [...errors.keys()],
  };
}

/** Outside `releaseLeasesIn`, only the attachers' Leases are asked for. The account may have no right to those. */
async function leasesIn({ cluster, policy, providers }: Context, namespace: string): Promise<ElectionLease[]> {
  if (policy.releaseLeasesIn.includes(namespace)) return cluster.electionLeases(namespace);
  const names = providers.flatMap(({ drivers }) => drivers.map(attacherLeaseName));
  const leases = await Promise.all(names.map((name) => cluster.electionLease({ namespace, name })));
  return leases.flatMap((lease) => lease ?? []);
}

/** Read after the Leases: a namesake that appears later can lead only by a write, which our precondition then meets. */
async function withNamesakes(cluster: Cluster, leases: readonly HeldLease[], node: string): Promise<HeldLease[]> {
  const [first] = leases;
  if (!first) return [];
  const names = new Set(leases.flatMap((lease) => [holderName(lease), lease.pod.slice(lease.pod.indexOf("/") + 1)]));
  const lists = await Promise.all([cluster.podsIn(first.namespace), ...[...names].map((it) => cluster.podsNamed(it))]);
  const others = { pods: lists.flat(), nodes: Array.from(cluster.cache.nodes.values(), ({ name }) => name) };
  return leases.map((lease) => ({ ...lease, namesake: namesakeOf(lease, node, others) }));
}
