/** The writes to a host's Node. Each fails with a conflict unless the Node is still as it was read. */
import { FENCE_RECORD_ANNOTATION, FENCED_ANNOTATION } from "../../providers/kubevirt/model.ts";
import { NODES } from "../cluster/objects.ts";
import { withOwnTaint } from "../cluster/taints.ts";
import type { CallOptions } from "../kube/client.ts";
import { type Clock, kubeTime } from "../support/clock.ts";
import { clip } from "../support/text.ts";
import type { InfraClient } from "./cache.ts";
import { type FenceRecord, FORCE_OFF_RECORD, type Host, MATCHED } from "./objects.ts";
import { type OutageRecord, ownHostTaint, type RawHost } from "./objects.ts";

type Annotations = Record<string, string | null | undefined>;

/** Who writes, and the kubelet's last heartbeat at that moment. */
export type Witness = Pick<OutageRecord, "heartbeat" | "owner">;

export class HostWrites {
  readonly #client: InfraClient;
  readonly #clock: Clock;
  readonly #options: CallOptions;

  constructor(client: InfraClient, clock: Clock, options: CallOptions) {
    this.#client = client;
    this.#clock = clock;
    this.#options = options;
  }

  match(host: Host, matches: Readonly<Record<string, string | null>>): Promise<RawHost> {
    return this.#patch(host, Object.fromEntries(Object.entries(matches).map(([key, value]) => [MATCHED + key, value])));
  }

  withdraw(host: Host): Promise<RawHost> {
    return this.#patch(host, { [FENCED_ANNOTATION]: null });
  }

  fence(host: Host, witness: Witness, by: string, reason?: string): Promise<RawHost> {
    const record: FenceRecord = {
      ...this.#outage(host, witness),
      by: clip(host.forceOff ? `${by}, after a forced power-off` : by, 200),
      reason: reason && clip(reason),
      foreignAnnotation: host.annotated ? true : undefined,
    };
    const annotation = host.annotated ? undefined : host.bootId;
    const annotations = {
      [FENCED_ANNOTATION]: annotation,
      [FENCE_RECORD_ANNOTATION]: JSON.stringify(record),
      [FORCE_OFF_RECORD]: null,
    };
    // Tenants date the fence by this manager's entry, which owns nothing else once `taint` has rewritten the record.
    return this.#patch(host, annotations, undefined, "nodebridge-fence");
  }

  /** `lastHeartbeatTime` stays, since a change of it would pass for the kubelet. */
  markNotReady({ name, uid, version, readyIndex }: Host): Promise<RawHost> {
    const ready = {
      status: "False",
      reason: "HostFenced",
      message: "nodebridge has declared this host powered off.",
      lastTransitionTime: kubeTime(this.#clock.wall()),
    };
    const patch = [
      { op: "test", path: "/metadata/uid", value: uid },
      { op: "replace", path: "/metadata/resourceVersion", value: version },
      ...Object.entries(ready).map(([key, value]) => ({
        op: "add",
        path: `/status/conditions/${readyIndex}/${key}`,
        value,
      })),
    ];
    return this.#client.patch(NODES, { name, subresource: "status" }, patch, this.#options);
  }

  /** Never NoExecute, which would hit the pods of the host's next boot. */
  taint(host: Host): Promise<RawHost> {
    const taintedAt = kubeTime(this.#clock.wall());
    const { taints } = withOwnTaint({ taints: host.taints }, "NoSchedule", taintedAt);
    return this.#patch(host, { [FENCE_RECORD_ANNOTATION]: JSON.stringify({ ...host.fence, taintedAt }) }, { taints });
  }

  lift(host: Host): Promise<RawHost> {
    const { fence, annotation } = host;
    const taint = ownHostTaint(host);
    const ours = !fence?.foreignAnnotation && annotation === fence?.bootID;
    const annotations = { [FENCED_ANNOTATION]: ours ? null : undefined, [FENCE_RECORD_ANNOTATION]: null };
    return this.#patch(host, annotations, taint && { taints: host.taints.filter((each) => each !== taint) });
  }

  /** R9: written before the power-off is sent, so that the next leader knows of it too. */
  recordForceOff(host: Host, witness: Witness): Promise<RawHost> {
    return this.#patch(host, { [FORCE_OFF_RECORD]: JSON.stringify(this.#outage(host, witness)) });
  }

  forgetForceOff(host: Host): Promise<RawHost> {
    return this.#patch(host, { [FORCE_OFF_RECORD]: null });
  }

  #outage({ bootId = "", handlerHeartbeat }: Host, witness: Witness): OutageRecord {
    return { bootID: bootId, handlerHeartbeat, ...witness, at: kubeTime(this.#clock.wall()) };
  }

  #patch(
    { name, uid, version }: Host,
    annotations: Annotations,
    spec?: object,
    fieldManager?: string,
  ): Promise<RawHost> {
    const patch = { metadata: { uid, resourceVersion: version, annotations }, spec };
    return this.#client.patch(NODES, { name }, patch, { ...this.#options, fieldManager });
  }
}
