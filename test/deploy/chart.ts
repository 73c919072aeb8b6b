/** Renders the chart as a user would. */
import { join } from "node:path";
import { parseAllDocuments } from "yaml";
import { REPO, run } from "../lab/process.ts";

export const CHART = join(REPO, "deploy/chart");
export const IMAGE = "--set=image.repository=registry.invalid/node-lifecycle-bridge";

export const objectsOf = (text: string): any[] =>
  parseAllDocuments(text)
    .map((document) => document.toJS())
    .filter(Boolean);

/** `values` go on top of one of `deploy/examples/`. */
export async function render(
  example: string,
  values: object = {},
  namespace = "kube-system",
  ...flags: string[]
): Promise<any[]> {
  const files = [`--values=${join(REPO, `deploy/examples/${example}.yaml`)}`, "--values=-"];
  const args = ["template", "nodebridge", CHART, `--namespace=${namespace}`, "--kube-version=1.34.0", IMAGE, ...files];
  return objectsOf(await run("helm", [...args, ...flags], { input: JSON.stringify(values) }));
}

export const isHook = (object: any): boolean => object.metadata.annotations?.["helm.sh/hook"] !== undefined;
export const ofKind = (objects: any[], kind: string): any =>
  objects.find((each) => each.kind === kind && !isHook(each));

/** Each permission as `verb resource`, with the namespace and name that it is limited to. */
export function permissions(objects: any[]): string[] {
  return objects.flatMap(({ metadata, rules = [] }) =>
    rules.flatMap(({ verbs, resources, resourceNames = [""] }) =>
      verbs.flatMap((verb) =>
        resources.flatMap((resource) =>
          resourceNames.map((name) => [verb, resource, metadata.namespace, name].filter(Boolean).join(" ")),
        ),
      ),
    ),
  );
}
