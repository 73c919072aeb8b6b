/** The lab's kubelets start no container. This runs one as a process, with only what its pod's spec gives it. */
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { ControlPlane } from "../lab/control-plane.ts";
import { nodebridge } from "../lab/index.ts";
import { freePort } from "../lab/process.ts";

export const CONFIG_MAPS = { apiVersion: "v1", plural: "configmaps" };
export const SECRETS = { apiVersion: "v1", plural: "secrets" };

export type RunningPod = Awaited<ReturnType<typeof runPod>>;

export async function runPod(plane: ControlPlane, directory: string, namespace: string, spec: any) {
  const root = mkdtempSync(join(directory, "pod-"));
  const mount = (path: string, files: Record<string, string>, encoding: BufferEncoding = "utf8") => {
    mkdirSync(root + path, { recursive: true });
    for (const [name, text] of Object.entries(files)) writeFileSync(join(root + path, name), text, encoding);
  };
  const [container] = spec.containers;
  const token = await plane.tokenFor({ namespace, serviceAccount: spec.serviceAccountName });
  mount("/var/run/secrets/kubernetes.io/serviceaccount", { token, namespace, "ca.crt": plane.caPem });
  for (const { name, mountPath } of container.volumeMounts) {
    const { configMap, secret } = spec.volumes.find((volume: any) => volume.name === name);
    const where = { namespace, name: configMap?.name ?? secret.secretName };
    const { data = {} } = await plane.admin.get<any>(configMap ? CONFIG_MAPS : SECRETS, where);
    const listed = secret?.items?.map(({ key, path }: any) => {
      if (!(key in data)) throw new Error(`references non-existent secret key: ${key}`);
      return [path, data[key]];
    });
    mount(mountPath, listed ? Object.fromEntries(listed) : data, configMap ? "utf8" : "base64");
  }

  // Each declared port becomes one on loopback.
  const addresses: Record<string, string> = {};
  let args: string[] = container.args.map((arg: string) => arg.replace("=/", `=${root}/`));
  for (const { name, containerPort } of container.ports ?? []) {
    addresses[name] = `127.0.0.1:${await freePort()}`;
    args = args.map((arg) => arg.replace(`=:${containerPort}`, `=${addresses[name]}`));
  }
  const given = (container.env ?? []).map(({ name, value, valueFrom }: any) => [
    name,
    value?.replace(/^\//, `${root}/`) ?? spec[valueFrom.fieldRef.fieldPath.replace("spec.", "")],
  ]);
  const { hostname, port } = new URL(plane.url);
  const env = {
    ...Object.fromEntries(given),
    KUBERNETES_SERVICE_HOST: hostname,
    KUBERNETES_SERVICE_PORT: port,
    POD_ROOT: root,
    NODE_OPTIONS: `--require ${JSON.stringify(join(import.meta.dirname, "service-account.cjs"))}`,
  };
  const child = nodebridge(args, { env });
  const get = ({ port: name, path }: any) => fetch(`http://${addresses[name]}${path}`);

  return {
    child,
    root,
    env,
    addresses,
    /** Another command in the same container, as `kubectl exec` runs it. */
    exec: (command: string) =>
      nodebridge([command, ...args.filter((arg) => /^--(kube)?config=/.test(arg))], { env }).exited,
    async passesProbes() {
      if (!child.running) throw new Error(`The container has exited:\n${child.stderr}${child.stdout}`);
      const replies = await Promise.all(
        [container.livenessProbe, container.readinessProbe].map(({ httpGet }) => get(httpGet)),
      );
      return replies.every(({ ok }) => ok);
    },
    metrics: async () => (await get({ port: "metrics", path: "/metrics" })).text(),
  };
}
