import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, afterEach, vi } from "vitest";
import { json, object, scripted } from "../kube/server.ts";

export const HEAD = "apiVersion: nodebridge.io/v1alpha1\nkind: Config\n";
export const folder = mkdtempSync(join(tmpdir(), "nodebridge-config-"));
afterAll(() => rmSync(folder, { recursive: true }));
afterEach(() => vi.unstubAllEnvs());

export function file(name: string, text: string | Buffer): string {
  writeFileSync(join(folder, name), text);
  return join(folder, name);
}

export function kubeconfigOf(server: string, user: object, cluster: object = {}, name = "c") {
  return {
    clusters: [{ name, cluster: { server, "insecure-skip-tls-verify": true, ...cluster } }],
    contexts: [{ name, context: { cluster: name, user: name, namespace: "vms" } }],
    users: [{ name, user }],
    "current-context": name,
  };
}

export function kubeconfig(name: string, server: string, token = "first-token"): string {
  return file(name, JSON.stringify(kubeconfigOf(server, { token }, {}, name)));
}

/** A cluster with these objects, each under `namespace/plural/name`, and these NodeVMs. */
export async function cluster(objects: Record<string, object | 403>, records: object[] = []) {
  const { client } = await scripted((response, { url }) => {
    if (url!.includes("/nodevms")) return json(response, 200, { metadata: { resourceVersion: "1" }, items: records });
    const path = url!.split("/namespaces/")[1] ?? "";
    const [found, name] = [objects[path], path.split("/")[2]!];
    if (typeof found === "object") json(response, 200, { ...object(name), ...found });
    else json(response, found ?? 404, { kind: "Status", details: { name } });
  });
  return client;
}
