/** Every format is refused at a stated limit, before the work that would take long. */
import { describe, expect, test } from "vitest";
import { parseCloudConfig } from "../../providers/kubevirt/cloud-config.ts";
import { parseConf } from "../../providers/vsphere/config/conf.ts";
import { parseConfig } from "../../src/config/file.ts";
import { readTextFile } from "../../src/config/sources.ts";
import { kubeconfigConnection } from "../../src/kube/connection.ts";
import { ConfigError } from "../../src/support/errors.ts";
import { file, HEAD, kubeconfigOf } from "./cluster.ts";

const lines = (count: number, line: (n: number) => string) =>
  Array.from({ length: count }, (_, n) => line(n)).join("\n");
const tenOf = (n: number) => Array(10).fill(`*a${n}`).join();
const connect = (text: string) => kubeconfigConnection([{ text, origin: { name: "f" } }]);

describe.each<[string, (text: string) => unknown]>([
  ["the config", (text) => parseConfig(text, "f")],
  ["vsphere.conf", (text) => parseConf(text, "f")],
  ["a cloud-config", (text) => parseCloudConfig(text, "f")],
  ["a kubeconfig", connect],
])("%s", (_, parse) => {
  test.each([
    ["1 MB of keys", lines(90_000, (n) => `key${n}: a`), /over 512 KiB|over 200,000 YAML tokens/],
    ["a long list", `a: [${"a,".repeat(150_000)}]`, /over 200,000 YAML tokens/],
    ["nested brackets", `a: ${"[".repeat(20_000)}`, /line 1: .*over 64 levels/],
    ["nested lists", `a:\n${"- ".repeat(20_000)}a`, /line 2: .*over 64 levels/],
    ["nested aliases", `a0: &a0 x\n${lines(30, (n) => `a${n + 1}: &a${n + 1} [${tenOf(n)}]`)}`, /aliases .* 256 KiB/],
    [
      "nested merges",
      `a0: &a0 {x: y}\n${lines(30, (n) => `a${n + 1}: &a${n + 1} {<<: [${tenOf(n)}]}`)}`,
      /aliases .* 256 KiB/,
    ],
    ["many aliases of a long value", `a: &a0 ${"x".repeat(50_000)}\nb: [${tenOf(0)}]`, /line 2: .*aliases .* 256 KiB/],
    ["an alias inside its own anchor", "a: &a {b: *a}", /line 1: .*alias/],
  ])("refuses %s", (_, text, message) => {
    expect(() => parse(text)).toThrow(ConfigError);
    expect(() => parse(text)).toThrow(message);
  });
});

test.each([
  ["1 MB of INI", () => parseConf(`[Global]\n${lines(90_000, (n) => `key${n} = a`)}`, "f"), "over 512 KiB"],
  [
    "101 vCenters",
    () =>
      parseConf(
        lines(101, (n) => `[VirtualCenter "vc${n}"]`),
        "f",
      ),
    "over 100 vCenters",
  ],
  ["a long value", () => parseConfig(`${HEAD}policy: {nodeSelector: "${"a,".repeat(3000)}a"}`, "f"), "over 4096"],
])("%s is refused", (_, parse, message) => expect(parse).toThrow(message));

test("a file is read up to 4 MiB", async () => {
  expect(await readTextFile(file("large", "a".repeat(2 ** 22)))).toHaveLength(2 ** 22);
  await expect(readTextFile(file("large", "a".repeat(2 ** 22 + 1)))).rejects.toThrow("over 4 MiB");
});

test("a kubeconfig of 300 clusters with their certificates is read", () => {
  const all = Array.from({ length: 300 }, (_, n) =>
    kubeconfigOf(`https://127.0.0.1:${n + 1}`, { "client-key-data": "a".repeat(6000) }, {}, `c${n}`),
  );
  const lists = ["clusters", "users", "contexts"].map((key) => [key, all.flatMap((each) => each[key])]);
  const text = JSON.stringify({ ...Object.fromEntries(lists), "current-context": "c299" }, null, 2);
  expect(connect(text).server).toBe("https://127.0.0.1:300");
});
