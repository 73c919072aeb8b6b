import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/file.ts";
import { parseHostsConfig } from "../../src/hosts/config.ts";

const HEAD = "apiVersion: nodebridge.io/v1alpha1\nkind: HostsConfig\n";
const parse = (body: string) => parseHostsConfig(HEAD + body, "hosts.yaml");

test("the defaults power nothing off", () => {
  expect(parse("")).toEqual({
    lease: { namespace: "kube-system", name: "nodebridge-watch-hosts" },
    policy: {
      mode: "recover",
      hostSelector: "",
      heartbeatGrace: 2000,
      forceOffAfter: Infinity,
      maxUnhealthy: { percent: 50 },
      tenantTimeout: 60_000,
    },
    sources: {},
  });
});

test("keys and values read as people type them", () => {
  const { policy, sources } = parse(
    "Mode: Observe\r\nforce_off_after: 3 m\r\nFenceAgentsRemediation: {namespace: medik8s, agents: [fence_ipmilan]}\r\n",
  );
  expect(policy).toMatchObject({ mode: "observe", forceOffAfter: 180_000 });
  expect(sources).toEqual({ fenceAgentsRemediation: { namespace: "medik8s", agents: ["fence_ipmilan"] } });
});

test.each([
  ["forceOffAfter: 180", /line 3: forceOffAfter: write a duration with its unit/],
  ["forceOfAfter: 3m", /Did you mean "forceOffAfter"/],
  ["hostSelector:", /it is empty. Give a value, or remove the key to take every host/],
  ["mode:", /mode: it is empty/],
  ["fenceAgentsRemediation: {namespace: medik8s, agents: []}", /list the agents that you trust/],
  ["fenceAgentsRemediation: {namespace: medik8s, agents: [ipmilan]}", /such as fence_ipmilan/],
])("%s is refused", (body, message) => expect(() => parse(body)).toThrow(message));

test("each kind of config names the commands that take it", () => {
  expect(() => parseConfig(HEAD, "hosts.yaml")).toThrow(/is a HostsConfig, which only "watch-hosts"/);
  expect(() => parseHostsConfig(HEAD.replace("HostsConfig", "Config"), "a.yaml")).toThrow(/"nodebridge run" takes/);
});
