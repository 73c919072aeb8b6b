/** The state of the nodes, counted at each scrape. A healthy node has no series of its own. */
import type { Registry } from "@prometheus-io/client";
import type { NodeStatus, Phase, StoredFinding } from "../cluster/nodevm.ts";
import type { ClusterCache } from "../cluster/cache.ts";
import type { Attachment } from "../cluster/objects.ts";
import type { CheckResult } from "../provider/interface.ts";
import { HostGauges } from "./hosts.ts";
import { LabelBudget, Tally } from "./tally.ts";

const PHASES: Phase[] = ["Healthy", "Waiting", "Recovering", "Recovered", "Excluded"];
const FINDING_KINDS: StoredFinding["kind"][] = ["attachment", "orphan", "pod", "backend", "step", "vm"];

/** What the leader knows. */
export interface Snapshot {
  statuses: Iterable<[string, NodeStatus]>;
  cache: ClusterCache;
  providers: readonly string[];
  checks: ReadonlyMap<string, readonly CheckResult[]>;
  wallMs: number;
}

export class NodeGauges {
  readonly #gauges;
  readonly #hosts: HostGauges;

  constructor(registry: Registry) {
    const tally = <const Names extends string[]>(name: string, help: string, ...labels: Names): Tally<Names> =>
      new Tally(registry, name, help, labels);
    this.#hosts = new HostGauges(registry);
    this.#gauges = {
      phases: tally("nodes", "Nodes by phase.", "phase"),
      verdicts: tally("verdicts", "Nodes by the verdict on their VM.", "provider", "state", "reason"),
      waiting: tally("waiting_nodes", "Nodes by why the next step is not taken.", "reason"),
      nodeWaiting: tally("node_waiting", "1 for a node that waits.", "node", "phase", "reason"),
      unrecoverable: tally("unrecoverable_nodes", "Healthy nodes that could not be recovered if they died."),
      nodeUnrecoverable: tally(
        "node_unrecoverable",
        "1 for a healthy node that could not be recovered.",
        "node",
        "reason",
      ),
      stranded: tally("node_stranded_attachments", "VolumeAttachments still on a silent or deleted node.", "node"),
      findings: tally(
        "findings",
        "Stuck attachments, pods and steps, orphan disks, and faults of a VM or back end.",
        "kind",
        "reason",
      ),
      oldest: tally("oldest_finding_age_seconds", "Age of the oldest finding of a kind; 0 with none.", "kind"),
      checks: tally("provider_checks", "Results of the last check of a provider.", "provider", "status"),
    };
  }

  /** A standby has no snapshot and shows nothing, so that sums over replicas are right. */
  update(snapshot: Snapshot | undefined): void {
    for (const gauge of Object.values(this.#gauges)) gauge.clear();
    this.#hosts.clear();
    if (!snapshot) return;
    const { phases, waiting, unrecoverable, findings, oldest, checks } = this.#gauges;
    for (const phase of PHASES) phases.add([phase], 0);
    for (const hold of ["TooManyUnhealthy", "Paused"]) waiting.add([hold], 0);
    unrecoverable.add([], 0);

    const budget = new LabelBudget();
    const ages = new Map(FINDING_KINDS.map((kind) => [kind, 0]));
    for (const [name, status] of snapshot.statuses) {
      if (status.phase) phases.add([status.phase]);
      if (status.phase === "Excluded") continue;
      const host = this.#hosts.of(status);
      this.#addNode(name, status, host, snapshot, budget);
      for (const { kind, reason, since } of status.findings ?? []) {
        findings.add([kind, budget.reason(reason)]);
        if (host !== undefined) continue;
        ages.set(kind, Math.max(ages.get(kind) ?? 0, (snapshot.wallMs - Date.parse(since)) / 1000 || 0));
      }
    }
    for (const [kind, age] of ages) oldest.add([kind], age);
    for (const [provider, results] of snapshot.checks) {
      for (const status of ["ok", "warning", "failed"]) {
        checks.add([provider, status], results.filter((result) => result.status === status).length);
      }
    }
  }

  /** `host`: its lost host. Such nodes have a budget of their own, so that they crowd no other out of the alerts. */
  #addNode(name: string, status: NodeStatus, host: string | undefined, snapshot: Snapshot, budget: LabelBudget): void {
    const { verdicts, waiting, nodeWaiting, unrecoverable, nodeUnrecoverable, stranded } = this.#gauges;
    const { phase, verdict, wait, vm, drained } = status;
    const { cache, providers } = snapshot;
    const node = cache.nodes.get(name);
    // Only its record is left, as after any scale-down.
    if (!node && cache.attachmentsOf(name).length === 0 && phase !== "Recovering") return;

    const provider = providers.find((each) => each === vm?.provider) ?? "none";
    if (verdict) verdicts.add([provider, verdict.state, budget.reason(verdict.reason)]);

    let named = false;
    const mayName = (group: string): boolean => {
      const may = budget.mayName(host === undefined ? group : `${group} on a lost host`);
      if (may && !named && host !== undefined) this.#hosts.nameNode(name, host);
      named ||= may;
      return may;
    };
    const alive = node?.ready === true && cache.heartbeats.of(name).state !== "silent";
    const obstacle = alive && obstacleToRecovery(status, snapshot.checks.get(provider));
    if (obstacle) {
      const reason = budget.reason(obstacle);
      unrecoverable.add([]);
      if (mayName(`unrecoverable ${reason}`)) nodeUnrecoverable.add([name, reason]);
    }

    if (phase !== "Recovering" && (phase !== "Waiting" || drained)) return;
    const reason = budget.reason(wait?.reason ?? "InProgress");
    waiting.add([reason]);
    if (mayName(`${phase} ${reason}`)) nodeWaiting.add([name, phase, reason]);
    if (alive) return;
    const attachments = strandedOn(name, cache);
    if (attachments > 0 && mayName("stranded")) stranded.add([name], attachments);
    if (host !== undefined) this.#hosts.addSilentNode(host, status, attachments, snapshot.wallMs);
  }
}

/** An attachment that only waits to be cleaned up strands nothing once its volume is attached to another node. */
function strandedOn(name: string, cache: ClusterCache): number {
  const hasMoved = ({ deleting, persistentVolume = "" }: Attachment): boolean =>
    deleting && cache.attachmentsOfVolume(persistentVolume).some((each) => each.attached && !each.deleting);
  return cache.attachmentsOf(name).filter((each) => !hasMoved(each)).length;
}

/** Why a node that is alive would not be recovered, or only late, if it died now. */
function obstacleToRecovery({ verdict, vm }: NodeStatus, checks: readonly CheckResult[] = []): string | undefined {
  if (!verdict) return "NotInspected";
  if (vm?.contradicted) return "WrongMatch";
  if (verdict.state === "unknown") return verdict.reason;
  if (checks.some(({ status }) => status === "failed")) return "ProviderCheckFailed";
  return vm?.confirmed ? undefined : "UnconfirmedMatch";
}
