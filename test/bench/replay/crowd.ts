/** Surrounds the lab's few real nodes with healthy copies of one of them. */
import { DEFAULT_RENEWAL_MS } from "../../../src/cluster/objects.ts";
import type { Detour } from "../../lab/infra.ts";
import { renewLease } from "../../lab/kubelet-api.ts";
import type { LabNode } from "../../lab/node.ts";
import type { Scene } from "../../lab/scene.ts";
import { inBatches, now, range } from "../stage.ts";
import { KubeReplay } from "./kube.ts";
import { copyOf, multiplier, recordKubeVirt, recordWorkload, type Track } from "./tape.ts";
import { replayVSphere } from "./vsphere.ts";

/** A kubelet reports an unchanged Node this often. */
const STATUS_REPORT_MS = 300_000;
const TICK_MS = 2;

export interface Crowd {
  apiVia: Detour | undefined;
  infraVia: Detour;
  /** The status of each copy's NodeVM. */
  records(): any[];
}

/** The workload cluster's copies are replayed, or else `stored` in the real API server. The VMs are always replayed. */
export async function gather(scene: Scene, model: LabNode, copies: number, stored: boolean): Promise<Crowd> {
  const { lab, infra } = scene;
  const tape = await recordWorkload(lab, model);
  const infraVia =
    infra.type === "kubevirt"
      ? (await KubeReplay.start(infra.upstream, await recordKubeVirt(model), copies)).front
      : await replayVSphere(model, copies);
  scene.defer(() => infraVia.stop());

  if (!stored) {
    const replay = await KubeReplay.start(lab.plane, Object.values(tape), copies);
    scene.defer(() => replay.front.stop());
    scene.defer(rota(copies, DEFAULT_RENEWAL_MS, (copy) => replay.touch(tape.leases, copy)));
    scene.defer(rota(copies, STATUS_REPORT_MS, (copy) => replay.touch(tape.nodes, copy)));
    return { apiVia: replay.front, infraVia, records: () => [...replay.records.values()].map(({ status }) => status) };
  }

  const all = range(copies).map((index) => index + 1);
  for (const track of [tape.volumes, tape.attachments]) await inBatches(all, 16, (copy) => store(scene, track, copy));
  const nameOf = multiplier(model.name);
  // A renewal that fails is a missed heartbeat, and the next one follows.
  const renew = (copy: number) => void renewLease(lab.cluster, nameOf(copy), 40, Date.now()).catch(() => {});
  scene.defer(rota(copies, DEFAULT_RENEWAL_MS, renew));
  for (const track of [tape.nodes, tape.csiNodes]) await inBatches(all, 16, (copy) => store(scene, track, copy));
  const records = () => lab.cluster.records.all().filter(({ metadata }) => copyOf(metadata.name) > 0);
  return { apiVia: undefined, infraVia, records: () => records().map(({ status }) => status) };
}

async function store({ lab }: Scene, { resource, stencils }: Track, copy: number): Promise<void> {
  const patient = { deadlineMs: 60_000 };
  for (const stencil of stencils) {
    const object = JSON.parse(stencil(copy));
    const { name, labels, annotations, finalizers } = object.metadata;
    // With the UID of a claim that does not exist, the volume would be released.
    delete object.spec.claimRef?.uid;
    await lab.plane.admin.create(
      resource,
      {},
      { ...object, metadata: { name, labels, annotations, finalizers } },
      patient,
    );
    if (object.kind !== "VolumeAttachment") continue;
    await lab.plane.admin.patch(resource, { name, subresource: "status" }, { status: object.status }, patient);
  }
}

/** Gives each copy a turn once in every period, evenly spread, until the result is called. */
function rota(copies: number, periodMs: number, turn: (copy: number) => void): () => void {
  const startedAt = now();
  let turns = 0;
  const timer = setInterval(() => {
    while (turns < ((now() - startedAt) / periodMs) * copies) turn((turns++ % copies) + 1);
  }, TICK_MS);
  return () => clearInterval(timer);
}
