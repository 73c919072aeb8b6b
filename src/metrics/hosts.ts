/** Lost hosts, as a tenant's bridge sees them, so that an alert can name the host in place of each of its nodes. */
import type { Registry } from "@prometheus-io/client";
import { type NodeStatus, openRecovery } from "../cluster/nodevm.ts";
import { clip } from "../support/text.ts";
import { Tally } from "./tally.ts";

const MOST_HOSTS = 100;
/** A host that was fenced in time holds up nothing while its recoveries take their usual course. */
const USUAL_RECOVERY_MS = 60_000;

export class HostGauges {
  readonly #lost;
  readonly #stranded;
  readonly #nodes;
  /** By host: whether it holds up a recovery. */
  readonly #hosts = new Map<string, boolean>();

  constructor(registry: Registry) {
    const ofHost = (name: string, help: string) => new Tally(registry, name, help, ["host"] as const);
    this.#lost = ofHost("host_lost", "1 while a host is lost and holds up a recovery.");
    this.#stranded = ofHost("host_stranded_attachments", "Stranded VolumeAttachments that a lost host holds up.");
    const help = "1 for a node that waits while its host is lost.";
    this.#nodes = new Tally(registry, "node_on_lost_host", help, ["node", "host"] as const);
  }

  clear(): void {
    for (const gauge of [this.#lost, this.#stranded, this.#nodes]) gauge.clear();
    this.#hosts.clear();
  }

  /** The lost host whose alert covers this node, if one does. */
  of({ host, phase, drained }: NodeStatus): string | undefined {
    if (!host?.lost || drained || (phase !== "Waiting" && phase !== "Recovering")) return undefined;
    const name = clip(host.name, 253);
    if (!this.#hosts.has(name) && this.#hosts.size < MOST_HOSTS) this.#hosts.set(name, false);
    return this.#hosts.has(name) ? name : undefined;
  }

  nameNode(node: string, host: string): void {
    this.#nodes.add([node, host]);
  }

  addSilentNode(host: string, status: NodeStatus, stranded: number, wallMs: number): void {
    if (isOnCourse(status, wallMs)) return;
    if (!this.#hosts.get(host)) this.#lost.add([host]);
    this.#hosts.set(host, true);
    this.#stranded.add([host], stranded);
  }
}

function isOnCourse(status: NodeStatus, wallMs: number): boolean {
  const recovery = openRecovery(status);
  if (status.host?.fencedBy === undefined) return false;
  if (!recovery) return status.wait?.benign === true;
  return wallMs - Date.parse(recovery.lastHeartbeat ?? recovery.steps.recorded) < USUAL_RECOVERY_MS;
}
