/**
 * Makes the plain manifests, the chart's schema and copy of the CRD, and the page of reason codes.
 * `--check` only says what is out of date.
 */
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { valuesSchema } from "./manifests-schema.ts";
import { everyReasonCode } from "./reason-codes.ts";
import { SECTIONS } from "./reason-meanings.ts";
import { reasonPage } from "./reason-page.ts";

const deploy = join(import.meta.dirname, "../deploy");
const checking = process.argv.includes("--check");
const HEADER = "# Made from deploy/chart by `npm run manifests`.\n";
const IMAGE = "registry.invalid/node-lifecycle-bridge";
const WORKLOAD = ["rbac", "config", "deployment", "service", "disruption-budget"];

interface Folder {
  path: string;
  release: string;
  templates: string[];
  values: object;
}

const inKubeSystem = (name: string) => ({ namespace: "kube-system", name });
const FOLDERS: Folder[] = [
  {
    path: "manifests",
    release: "nodebridge",
    templates: ["crd", "user-roles", ...WORKLOAD],
    values: {
      config: { providers: [{ name: "infra", type: "kubevirt", secretRef: inKubeSystem("nodebridge-infra") }] },
    },
  },
  {
    path: "watch-hosts",
    release: "nodebridge-watch-hosts",
    templates: WORKLOAD,
    values: {
      placement: "watch-hosts",
      config: { redfish: [{ address: "https://bmc-1.example", secretRef: inKubeSystem("nodebridge-bmc") }] },
    },
  },
];

function keep(path: string, text: string): void {
  const file = join(deploy, path);
  if (existsSync(file) && readFileSync(file, "utf8") === text) return;
  if (!checking) return writeFileSync(file, text);
  console.error(`${join("deploy", path)} is out of date. Run: npm run manifests`);
  process.exitCode = 1;
}

/** Each template's objects, without what only Helm understands. Sorted, since Helm's order varies by version. */
function render({ release, values }: Folder): (template: string) => string {
  const args = [
    "template",
    release,
    join(deploy, "chart"),
    "--namespace=kube-system",
    "--kube-version=1.34.0",
    `--set=image.repository=${IMAGE}`,
    // People edit the config of plain manifests by hand, so the roles can't follow it.
    "--set=rbac.allFeatures=true",
    "--values=-",
  ];
  const documents = execFileSync("helm", args, { input: JSON.stringify(values), encoding: "utf8" }).split(/^---\n/m);
  const rank = (text: string): number =>
    ["ServiceAccount", "ConfigMap", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "Job"].indexOf(
      /^kind: (\w+)/m.exec(text)?.[1] ?? "",
    );
  return (template) => {
    const source = `# Source: nodebridge/templates/${template}.yaml\n`;
    const own = documents
      .filter((text) => text.startsWith(source))
      .map((text) => `${text.slice(source.length).trim()}\n`);
    const plain = own.map((text) => text.replaceAll(/^ +annotations:\n( +(helm\.sh\/|checksum\/config).*\n)+/gm, ""));
    return HEADER + plain.toSorted((a, b) => rank(a) - rank(b) || (a < b ? -1 : 1)).join("---\n");
  };
}

keep("chart/values.schema.json", `${JSON.stringify(valuesSchema, undefined, 2)}\n`);
keep("chart/files/nodevms.yaml", readFileSync(join(deploy, "crds/nodevms.yaml"), "utf8"));

for (const folder of FOLDERS) {
  const rendered = render(folder);
  for (const template of folder.templates) keep(`${folder.path}/${template}.yaml`, rendered(template));
  keep(
    `${folder.path}/kustomization.yaml`,
    `${HEADER}apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
${folder.templates.map((template) => `  - ${template}.yaml\n`).join("")}`,
  );
}

keep("../docs/reasons.md", reasonPage(everyReasonCode(), SECTIONS));
