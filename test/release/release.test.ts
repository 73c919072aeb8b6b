/** What users of release 90fbe64 rely on, as far as it can be seen without a cluster. */
import { globSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Registry } from "@prometheus-io/client";
import { expect, onTestFinished, test, vi } from "vitest";
import { parse, stringify } from "yaml";
import { loadSetup } from "../../src/config/load.ts";
import { Metrics } from "../../src/metrics/metrics.ts";
import { silentLog } from "../../src/support/log.ts";
import { CHART, IMAGE, objectsOf } from "../deploy/chart.ts";
import { REPO, run } from "../lab/process.ts";
import { expectKept, leavesOf, propertiesOf, release, type Surface, valuesOf } from "./surface.ts";

// Loading makes no request.
const KUBECONFIG = stringify({
  clusters: [{ name: "c", cluster: { server: "https://workload.invalid" } }],
  contexts: [{ name: "c", context: { cluster: "c", user: "c" } }],
  users: [{ name: "c", user: { token: "a-token" } }],
  "current-context": "c",
});

const read = (path: string) => readFileSync(join(REPO, path), "utf8");
const help = (...command: string[]) => run(process.execPath, [join(REPO, "src/main.ts"), ...command, "--help"]);

/** Each spelling of each flag, with whether it takes a value, its choices and its default. */
function flagsOf(command: string, page: string): Surface {
  const entries = page
    .split("\nOptions:")[1]!
    .split("\n\n")[0]!
    .replaceAll(/\n {3,}/g, " ");
  return [...entries.matchAll(/^ {2}(?:(-\w), )?(--[\w-]+)( <)?(.*)/gm)].flatMap(([, short, long, takes, rest]) => {
    const choices = [...(/choices: ((?:"\w+",? ?)+)/.exec(rest!)?.[1]!.matchAll(/\w+/g) ?? [])];
    const usual = /default: "?(\w+)"?\)/.exec(rest!)?.[1];
    const names = [long + (takes ? "=" : ""), short && `${long}/${short}`, usual && `${long}:default=${usual}`];
    return [...names, ...choices.map(([choice]) => `${long}=${choice}`)].flatMap((name): Surface => {
      return name ? [[command, name]] : [];
    });
  });
}

test("commands and flags", async () => {
  const page = await help();
  const surface = flagsOf("nodebridge", page);
  for (const bin of Object.keys(JSON.parse(read("package.json")).bin)) surface.push(["programs", bin]);
  for (const [, command] of page
    .split("\nCommands:")[1]!
    .split("\n\n")[0]!
    .matchAll(/^ {2}(?!help)(\w+)/gm)) {
    const own = await help(command!);
    const [, operand] = /^Usage: .*\[options\] (\S+)/.exec(own) ?? [];
    surface.push(...flagsOf(command!, own), ...((operand ? [[command, operand]] : []) as Surface));
  }
  expectKept("commands", surface);
});

test("config files, with every key and default", async () => {
  const folder = mkdtempSync(join(tmpdir(), "nodebridge-release-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const flags = { config: join(folder, "config.yaml"), kubeconfig: join(folder, "kubeconfig") };
  writeFileSync(flags.kubeconfig, KUBECONFIG);
  const surface: Surface = [];
  for (const [name, text] of Object.entries<string>(release.configs)) {
    writeFileSync(flags.config, text);
    const { providers, ...rest } = (await loadSetup(flags)).config;
    surface.push(...valuesOf(name, { ...rest, ...Object.fromEntries(providers.map((each) => [each.name, each])) }));
  }
  expectKept("config", surface);
});

// test/http/contract.ts holds every real answer to this document.
test("HTTP routes, statuses and fields", () => {
  const { paths, components } = parse(read("docs/openapi.yaml"));
  const routes = Object.entries<any>(paths).flatMap(([path, route]) =>
    ["get", "post"].flatMap((method) =>
      Object.keys(route[method]?.responses ?? {}).map((status) => [`${method} ${path}`, status]),
    ),
  );
  const fields = Object.entries(components.schemas).flatMap(([name, schema]) => propertiesOf(name, schema));
  expectKept("openapi", [...(routes as Surface), ...fields]);
});

test("NodeVM fields, names and columns", () => {
  const { group, scope, names, versions } = parse(read("deploy/crds/nodevms.yaml")).spec;
  expectKept("crd", [
    ...valuesOf("crd", { group, scope, names }),
    ...versions.flatMap(({ name, served, schema, additionalPrinterColumns }: any) => [
      ["crd", `${name}:served=${served}`],
      ...additionalPrinterColumns.map((column: any) => ["columns", column.name.replaceAll(" ", "_")]),
      ...propertiesOf(name, schema.openAPIV3Schema),
    ]),
  ]);
});

test("metrics, with their types and labels, and alerts", async () => {
  const registered = vi.spyOn(Registry.prototype, "registerMetric");
  onTestFinished(() => registered.mockRestore());
  await new Metrics(undefined, silentLog).page();
  const metrics = registered.mock.calls.map(([{ name, type, labelNames }]: any) => [
    name,
    `${type}{${labelNames.toSorted()}}`,
  ]);
  const alerts = [...read("deploy/chart/files/alerts.yaml").matchAll(/- alert: (\w+)/g)];
  expectKept("metrics", [...metrics, ...alerts.map(([, name]) => ["alerts", name])] as Surface);
});

// No one run gives every code. The tests of the policy and the providers show when each is given.
test("reason codes", () => {
  const source = globSync("{src,providers}/**/*.ts", { cwd: REPO }).map(read).join();
  const codes: string[] = release.reasons.split(" ");
  // A few are put together, as in `Vm${state}`.
  const isBuilt = (code: string) => {
    const [, head, tail] = /^(Vm|Request)(\w+)$/.exec(code) ?? [];
    return source.includes(`\`${head}\${`) && source.includes(`"${tail}"`);
  };
  expect(codes.filter((code) => !source.includes(`"${code}"`) && !isBuilt(code))).toEqual([]);
});

test("chart values, with their types and defaults", () => {
  const schema = JSON.parse(read("deploy/chart/values.schema.json"));
  expectKept("chartSchema", propertiesOf("values", schema));
  expectKept("chartDefaults", valuesOf("values", parse(read("deploy/chart/values.yaml"))));
});

test("the chart makes the same objects from the release's values, and puts each value in the same place", async () => {
  const surface: Surface = [];
  for (const [name, values] of Object.entries<any>(release.values)) {
    const image = values.image ? [] : [IMAGE];
    const args = ["template", "nodebridge", CHART, "--namespace=kube-system", "--kube-version=1.34.0", ...image];
    for (const object of objectsOf(await run("helm", [...args, "--values=-"], { input: stringify(values) }))) {
      surface.push([name, `${object.kind}/${object.metadata.name}`]);
      const config = object.data?.["config.yaml"];
      if (config) surface.push(...valuesOf(`${name} config.yaml`, parse(config)));
      for (const { place, key, value } of config ? [] : leavesOf(`${name} ${object.kind}`, object)) {
        if (/^\S*given\S*$/.test(String(value))) surface.push([place, `${key}=${String(value)}`]);
      }
    }
  }
  expectKept("chart", surface);
});
