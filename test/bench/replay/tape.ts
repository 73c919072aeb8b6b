/** Records one real node's objects from the lab, and multiplies them. */
import { createHash } from "node:crypto";
import type { KubeClient } from "../../../src/kube/client.ts";
import { pathOf, type Resource } from "../../../src/kube/paths.ts";
import { ATTACHMENTS, CSI_NODES, LEASES, NODES, PODS, VOLUMES } from "../../lab/cluster.ts";
import type { KubeVirtInfra } from "../../lab/kubevirt/index.ts";
import { VMIS, VMS } from "../../lab/kubevirt/objects.ts";
import type { Lab } from "../../lab/lab.ts";
import type { LabNode } from "../../lab/node.ts";

/** The recorded scene's name. It makes a volume's name as long as a provisioner's `pvc-UUID`. */
export const STEM = "recorded-worker-of-a-pool-00000";
const STEM_START = STEM.slice(0, -5);
const COPY_NAME = new RegExp(`^${STEM_START}(\\d{5})`);
const UUID = /([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{6})([0-9a-f])[0-9a-f]{5}/gi;
const HOLE = "\0";

/**
 * One recorded object. Copies count from 1, and so do each copy's versions: one above the real server's would make the
 * real objects look restored from a backup.
 */
export type Stencil = (copy: number, version?: number) => string;

export interface Track {
  resource: Resource;
  namespace?: string;
  path: string;
  stencils: Stencil[];
}

/** Which copy has an object of this name, or 0 for a real one. */
export function copyOf(name: string): number {
  return Number(COPY_NAME.exec(name)?.[1] ?? 0);
}

/** Each copy of the text has its own names and UUIDs, which still refer to each other. */
export function multiplier(text: string): (copy: number) => string {
  const parts = text
    .replaceAll(STEM, STEM_START + HOLE)
    // One more digit differs, as the recorded UUID may itself end like a copy's.
    .replace(UUID, (_, start, digit) => `${start}${digit === "0" ? 1 : 0}${HOLE}`)
    .split(HOLE);
  return (copy) => parts.join(String(copy).padStart(5, "0"));
}

function stencilOf(object: any, nameOf?: (copy: number) => string): Stencil {
  const { name } = object.metadata;
  const metadata = { ...object.metadata, resourceVersion: "@version", name: nameOf ? "@name" : name };
  const textOf = multiplier(JSON.stringify({ ...object, metadata }));
  return (copy, version = 1) => {
    const text = textOf(copy).replace("@version", String(version));
    return nameOf ? text.replace("@name", nameOf(copy)) : text;
  };
}

async function track(client: KubeClient, resource: Resource, names: string[], namespace?: string): Promise<Track> {
  const objects = await Promise.all(names.map((name) => client.get(resource, { namespace, name })));
  return {
    resource,
    namespace,
    path: pathOf(resource, { namespace }),
    stencils: objects.map((each) => stencilOf(each)),
  };
}

export async function recordWorkload({ cluster: { client, volumes } }: Lab, node: LabNode) {
  const volumeNames = node.attachments.map(({ spec }) => spec.source.persistentVolumeName);
  const attachments = node.attachments.map(async ({ metadata: { name }, spec }) => {
    const { volumeHandle } = volumes.get(spec.source.persistentVolumeName).spec.csi;
    const hashed = multiplier(volumeHandle + spec.attacher + spec.nodeName);
    const nameOf = (copy: number) => `csi-${createHash("sha256").update(hashed(copy)).digest("hex")}`;
    return stencilOf(await client.get(ATTACHMENTS, { name }), nameOf);
  });
  return {
    nodes: await track(client, NODES, [node.name]),
    leases: await track(client, LEASES, [node.name], "kube-node-lease"),
    csiNodes: await track(client, CSI_NODES, [node.name]),
    volumes: await track(client, VOLUMES, volumeNames),
    attachments: { ...(await track(client, ATTACHMENTS, [])), stencils: await Promise.all(attachments) },
  };
}

export type WorkloadTape = Awaited<ReturnType<typeof recordWorkload>>;

export function recordKubeVirt({ infra, vm }: LabNode): Promise<Track[]> {
  const { admin, namespace, world } = infra as KubeVirtInfra;
  const launchers = world.launchers(vm.name).map(({ metadata }) => metadata.name);
  return Promise.all([
    track(admin, VMS, [vm.name], namespace),
    track(admin, VMIS, [vm.name], namespace),
    track(admin, PODS, launchers, namespace),
  ]);
}
