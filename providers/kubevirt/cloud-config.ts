import { ConfigError } from "../../src/support/errors.ts";
import { assertConfigSize, isNull, readYaml, type YamlEntry } from "../../src/support/yaml.ts";
import { NAMESPACE } from "./config.ts";

/** The cloud controller manager's cloud-config. Harvester's is a plain kubeconfig. */
export interface CloudConfig {
  namespace?: string;
  kubeconfig?: { path: string } | { text: string };
}

// Keys that only the cloud controller manager reads. They show that the file is of the right kind.
const KNOWN_KEYS = ["kubeconfig", "namespace", "loadbalancer", "instances", "instancesv2", "infralabels", "zones"];

/** No error quotes the text, which may hold a credential. */
export function parseCloudConfig(text: string, origin: string): CloudConfig {
  assertConfigSize(text, origin);
  // Text copied from a web page brings no-break spaces with it.
  const cleaned = text.replaceAll("\u00a0", " ");
  const root = readYaml(cleaned, origin);
  const at = (line: number): string => `${origin}, line ${line}`;
  const pairs = root?.kind === "map" ? root.entries : [];
  const keys = pairs.map(keyOf);
  if (keys.includes("clusters") || keys.includes("contexts")) return { kubeconfig: { text: cleaned } };
  if (!keys.some((key) => KNOWN_KEYS.includes(key))) {
    throw new ConfigError(
      `${origin} is neither a kubeconfig nor a KubeVirt cloud-config. ` +
        `Give a kubeconfig, or YAML with the keys "kubeconfig: FILE" and "namespace: NAME".`,
    );
  }

  function read(key: string): { value: string; where: string } | undefined {
    const [pair, second] = pairs.filter((each) => keyOf(each) === key);
    if (second) throw new ConfigError(`${at(second.line)}: "${key}" is set twice. Keep one.`);
    if (!pair || isNull(pair.value)) return undefined;
    const where = at(pair.line);
    if (pair.value.kind !== "scalar") throw new ConfigError(`${where}: "${key}" must be text. Write "${key}: VALUE".`);
    const value = pair.value.text.trim();
    return value === "" ? undefined : { value, where };
  }

  const namespace = read("namespace");
  if (namespace && !NAMESPACE.test(namespace.value.toLowerCase())) {
    throw new ConfigError(
      `${namespace.where}: "namespace" is not a namespace's name. Name the one that holds the VMs.`,
    );
  }
  const kubeconfig = read("kubeconfig")?.value;
  return {
    namespace: namespace?.value.toLowerCase(),
    // Early releases of the cloud controller manager held the kubeconfig itself here.
    kubeconfig:
      kubeconfig === undefined ? undefined : /[\n{]/.test(kubeconfig) ? { text: kubeconfig } : { path: kubeconfig },
  };
}

function keyOf({ key }: YamlEntry): string {
  return key.trim().toLowerCase();
}
