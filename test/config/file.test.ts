import { describe, expect, test } from "vitest";
import { parseConfig } from "../../src/config/file.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { ConfigError } from "../../src/support/errors.ts";
import { decodeText } from "../../src/support/decode.ts";

const HEAD = "apiVersion: nodebridge.io/v1alpha1\nkind: Config\n";
const CLEAN = `${HEAD}mode: observe
providers:
  - name: infra
    type: kubevirt
    namespace: tenant-a
    secretRef: { namespace: kube-system, name: infra }
    trustAbsence: true
policy:
  maxUnhealthy: 30%
  powerOffAfter: 5m
  afterPowerOff: leaveOff
limits:
  burst: 7
`;

const parse = (text: string) => parseConfig(text, "c.yaml");

function errorOf(text: string): string {
  try {
    parse(text);
  } catch (error) {
    if (error instanceof ConfigError) return error.message;
    throw error;
  }
  throw new Error("It was accepted.");
}

test("the two header lines alone give the defaults", () => {
  expect(parse(HEAD)).toMatchObject({
    providers: [],
    policy: DEFAULT_POLICY,
    lease: { namespace: "kube-system", name: "nodebridge" },
  });
});

test("each value arrives in the loop's own units", () => {
  expect(parse(CLEAN)).toMatchObject({
    providers: [{ name: "infra", secretRef: { name: "infra" }, trustAbsence: true, absenceGrace: 120_000 }],
    policy: { mode: "observe", maxUnhealthy: { percent: 30 }, powerOffAfter: 300_000, afterPowerOff: "leaveOff" },
    limits: { workload: { burst: 7 }, provider: { burst: 7 } },
  });
});

test.each([
  ["a BOM and CRLF", Buffer.from(`\ufeff${CLEAN.replaceAll("\n", "\r\n")}`)],
  ["UTF-16", Buffer.from(`\ufeff${CLEAN}`, "utf16le")],
  ["big-endian UTF-16", Buffer.from(`\ufeff${CLEAN}`, "utf16le").swap16()],
  ["upper-case keys", CLEAN.replaceAll(/\w+:/g, (key) => key.toUpperCase())],
  ["snake and kebab case", CLEAN.replace("powerOffAfter", "power_off_after").replace("leaveOff", "leave-off")],
  [
    "other letter case in choices",
    CLEAN.replace("observe", "Observe").replace("kubevirt", "KubeVirt").replace("5m", "5M"),
  ],
  ["quoted numbers and yes for true", CLEAN.replace("7", '"7"').replace("true", "Yes")],
  ["no-break spaces", CLEAN.replaceAll("  ", "\u00a0\u00a0")],
  ["document markers and empty keys", `---\n${CLEAN}leaderElection:\n---\n# the end\n`],
])("a file with %s reads like a clean one", (_, saved) => {
  expect(parse(decodeText(Buffer.from(saved), "c.yaml"))).toEqual(parse(CLEAN));
});

test("a name that looks like a number stays as typed, and anchors merge", () => {
  const { providers } = parse(
    `${HEAD}providers:\n- &a {name: 007, type: kubevirt, namespace: 1e3}\n- {<<: *a, name: b}`,
  );
  expect(providers).toMatchObject([
    { name: "007", namespace: "1e3" },
    { name: "b", namespace: "1e3" },
  ]);
});

test("the deadlines have defaults, and the provider's reaches the policy", () => {
  expect(parse(HEAD).deadlines).toEqual({ workload: 20_000, provider: 30_000 });
  expect(parse(`${HEAD}deadlines: {workload: 1s, provider: 10m}`)).toMatchObject({
    deadlines: { workload: 1000, provider: 600_000 },
    policy: { providerDeadline: 600_000 },
  });
});

describe("a key with no value", () => {
  const provider = (keys: string) => `providers:\n- name: a\n  type: kubevirt\n  ${keys}`;

  test.each([
    ...["vmSelector", "namespace", "drivers", "kubeconfig", "secretRef", "configFile", "configMapRef"].map((key) =>
      provider(`${key}:`),
    ),
    provider("vmSelector: ~"),
    provider("vmSelector: # cluster=a"),
    provider("? vmSelector"),
    "policy:\n  nodeSelector:",
    "policy: {nodeSelector}",
  ])("is an error where its default reaches further: %j", (rest) => {
    expect(errorOf(HEAD + rest)).toMatch(/^c.yaml, line \d: \S+: it is empty\. Give a value, or remove the key to /);
  });

  test.each([
    [provider("kubeconfig: a\n  secretRef:\n  configFile:"), provider("kubeconfig: a")],
    [provider('vmSelector: ""\n  absenceGrace:'), provider("")],
    ["policy:\n  powerOffAfter:\nlimits:", ""],
    ["providers:\npolicy:\n  maxUnhealthy:\nleaderElection:\n  name:", ""],
  ])("is otherwise left out: %j", (rest, clean) => expect(parse(HEAD + rest)).toEqual(parse(HEAD + clean)));
});

describe("an error names the file, the line, the key and the remedy", () => {
  test.each([
    ["policy:\n  stuckAfer: 1s", 'line 4: policy.stuckAfer: unknown key. Did you mean "stuckAfter"?'],
    ["stuckAfter: 1s", 'line 3: stuckAfter: unknown key. It belongs under "policy"'],
    ["policy:\n  mode: observe", "line 4: policy.mode: unknown key. It belongs at the top level"],
    ["colour: red", "line 3: colour: unknown key. The keys here are: apiVersion, kind, mode,"],
    ["policy:\n  stuckAfter: 30", "line 4: policy.stuckAfter: write a duration with its unit"],
    ["policy:\n  maxUnhealthy: 0.5", "line 4: policy.maxUnhealthy: write a share of up to 100%"],
    ["policy:\n  detachOrphans: maybe", "line 4: policy.detachOrphans: write true or false."],
    ["policy:\n  nodeSelector: a b c", 'line 4: policy.nodeSelector: "a b c" is not a label selector.'],
    ["policy:\n  nodeSelector: {a: b}", "line 4: policy.nodeSelector: write one value"],
    ["policy:\n  nodeSelector: !spot", "line 4: not valid YAML. Quote a value that starts with !."],
    ["policy:\n\tstuckAfter: 1s", "line 4: not valid YAML. Indent with spaces"],
    ["deadlines:\n  workload: 500ms", "line 4: deadlines.workload: write a duration from 1s to 10m."],
    ["deadlines:\n  provider: 11m", "line 4: deadlines.provider: write a duration from 1s to 10m."],
    ["deadlines:\n  provider: 30", "line 4: deadlines.provider: write a duration with its unit"],
    ["mode: dry", "line 3: mode: write recover or observe."],
    ["mode:", "line 3: mode: it is empty."],
    ["mode: observe\nMode: recover", "line 4: mode: it is set twice."],
    ["limits: {burst: 0}", "line 3: limits.burst: write a number of 1 or more."],
    ["providers:\n  name: a", "line 3: providers: write a list"],
    ["providers:\n- name: a\n  type: aws", "line 5: providers[0].type: write kubevirt"],
    ["providers:\n- type: kubevirt", "line 4: providers[0].name: it is missing."],
    [
      "providers:\n- {name: a, type: kubevirt}\n- {name: a, type: kubevirt}",
      "line 5: providers[1].name: another provider",
    ],
    ["---\nmode: observe", "line 3: a second YAML document starts here."],
  ])("%j", (rest, message) => {
    expect(errorOf(HEAD + rest)).toContain(`c.yaml, ${message}`);
  });

  test("all mistakes come at once", () => {
    expect(errorOf(`${HEAD}mod: observe\npolicy: {retension: 1h}`).split("\n")).toHaveLength(2);
  });

  test("a misspelt key is not also a missing one", () => {
    expect(errorOf(`${HEAD}providers: [{nme: a, type: kubevirt}]`)).toBe(
      'c.yaml, line 3: providers[0].nme: unknown key. Did you mean "name"?',
    );
  });

  test.each(["", "# nothing", "[Global]"])("%j is no config", (text) => {
    expect(errorOf(text)).toContain('Start it with "apiVersion: nodebridge.io/v1alpha1"');
  });

  test.each(["[Global]\npassword = hunter22", "password: hunter22", "clusters: []\ntoken: hunter22", 'a: "hunter22'])(
    "the wrong file's password is not quoted: %j",
    (text) => expect(errorOf(text)).not.toContain("hunter22"),
  );
});
