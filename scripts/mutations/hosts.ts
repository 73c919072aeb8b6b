/** The guards of `watch-hosts` and its sources of proof. */
import { editOf, HOST_HISTORIES, type Mutation } from "./mutation.ts";

const act = editOf("src/hosts/act.ts");
const loop = editOf("src/hosts/loop.ts");
const writes = editOf("src/hosts/writes.ts");
const decide = editOf("src/hosts/policy/decide.ts");
const forceOff = editOf("src/hosts/policy/force-off.ts");
const agents = editOf("src/hosts/sources/fence-agents.ts");
const account = editOf("src/hosts/sources/redfish/account.ts");
const matches = editOf("src/hosts/sources/redfish/matches.ts");
const proof = editOf("src/hosts/sources/redfish/proof.ts");
const source = editOf("src/hosts/sources/redfish/source.ts");
const freshness = editOf("src/hosts/freshness.ts");
const clearing = editOf("src/hosts/clearing.ts");
const manual = editOf("src/hosts/manual-fence.ts");
const guests = editOf("src/cli/fence/guest-kubelets.ts");
const tenant = editOf("src/cli/fence/tenant.ts");
const WRITES = "test/hosts/guards.test.ts";
const TENANT = "test/cli/fence.test.ts";
const LOGINS = "test/hosts/redfish/logins.test.ts";

// prettier-ignore
const GUARDS: Mutation[] = [
  { name: "R1 count a remediation that is older than the Node's last post", edits: [editOf("src/hosts/observe.ts")("host.statusWrittenAt ?? 0", "0")] },
  { name: "R1 count a remediation of an earlier outage", edits: [agents(" || !(createdAt > lastHeardAt)", "")] },
  { name: "R1 trust any fence agent", edits: [agents("!config.agents.includes(used)", "false")] },
  { name: "R1 count a remediation that failed", edits: [agents('outcome === "failed"', "false")] },
  { name: "R1 take one Off for proof", edits: [proof("askedAt - first >= APART_MS", "true")] },
  { name: "R1 take PoweringOff for Off", edits: [proof('if (power !== "Off")', "if (false)")] },
  { name: "R1 take Off from a system with another UUID", edits: [source(" && system?.uuid === identityOf(host.systemUuid)", "")] },
  { name: "R1 match one of two systems with one UUID", edits: [matches("holders.length > 1", "false")] },
  { name: "R1 keep a match that reads Off beside a live host", edits: [matches("this.#own.set(name, MISWIRED + matchOf(found))", "void 0")] },
  { name: "R1 delete a host's pods by the cache alone", edits: [loop("await cache.refresh(host.name);", ""), decide('if (!fresh) return { do: "read" };\n  // A tenant', "// A tenant")] },
  { name: "R4 delete a launcher before its disks have left", edits: [editOf("src/hosts/policy/guest.ts")("tenantTimeout - fencedForMs", "0")] },
  { name: "R5 taint a host with NoExecute", edits: [writes('host.taints }, "NoSchedule"', 'host.taints }, "NoExecute"')] },
  { name: "R6 write to a host whatever its version", edits: [writes("uid, resourceVersion: version, annotations", "uid, annotations")] },
  { name: "R6 write on a read of any age", edits: [act("    assertFresh();\n", "")], test: WRITES },
  { name: "R6 count a read's age from its end", edits: [loop("const guard = guardOf(context, stands(assertFresh), { assertLeading: this.#assertLeading, assertFresh });", "const guard = guardOf(context, stands(assertFresh), { assertLeading: this.#assertLeading, assertFresh: beginRead(clock) });")], test: WRITES },
  { name: "R6 trust a read across a suspend", edits: [freshness("ageOf(began, clock)", "clock.now() - began.at")], test: WRITES },
  { name: "R6 removevolume on the round's first read", edits: [clearing("!strayDisks(now).includes(volume)", "false")], test: WRITES },
  { name: "R6 nodebridge fence: write on a read of any age", edits: [manual("      assertFresh();\n", "")], test: WRITES },
  { name: "R10 nodebridge fence: go on once the host is heard", edits: [manual("if (!now || sign)", "if (!now)")], test: WRITES },
  { name: "R10 nodebridge fence: go on once it is withdrawn", edits: [manual("this.rights.fence && !now.host.annotated", "false")], test: WRITES },
  { name: "R10 nodebridge fence: go on once it is stopped", edits: [manual("      this.#assertGoingOn();\n", "")], test: WRITES },
  { name: "R10 nodebridge fence: hear no guest", edits: [tenant("fence?.heed(", "void (fence && ")], test: TENANT },
  { name: "R10 nodebridge fence: hear guests by the watch alone", edits: [guests("cluster.readHeartbeat(node)", "node")], test: TENANT },
  { name: "R10 nodebridge fence: hear no guest after the last read", edits: [manual("assertUnheard?.();", "")], test: TENANT },
  { name: "R10 nodebridge fence: leave the nodes' requests standing", edits: [tenant("lapsed.abort(error)", "false")], test: TENANT },
  { name: "R7 lift another's taint from a host", edits: [writes("host.taints.filter((each) => each !== taint)", "[]")] },
  { name: "R7 lift another's fence", edits: [writes("!fence?.foreignAnnotation && ", "")] },
  { name: "R7 leave our taint on a host that is back", edits: [writes("host.taints.filter((each) => each !== taint)", "host.taints")] },
  { name: "R8 watch hosts without leading", edits: [loop("this.#isLeading();", ""), editOf("src/kube/leadership.ts")("const leads = this.#elected && ", "const leads = (this.#elected || this.#term !== undefined) && ")] },
  { name: "R8 fence in observe mode", edits: [decide('policy.mode === "recover" || undoes', "true")] },
  { name: "R9 force two hosts off at once", edits: [forceOff("if (other) return", "if (false) return")] },
  { name: "ForceOff a host that is Ready", edits: [forceOff("host.ready || kubelet", "kubelet"), act("now.ready || ", "")] },
  { name: "ForceOff before forceOffAfter", edits: [forceOff(" || kubelet.quietForMs < forceOffAfter", "")] },
  { name: "ForceOff a host whose virt-handler is heard", edits: [decide("const step = outlived ?", "const step = false ?")] },
  { name: "ForceOff a cordoned host", edits: [forceOff("if (host.cordoned)", "if (false)"), act("now.cordoned || ", "")] },
  { name: "ForceOff a control-plane host", edits: [forceOff("if (host.controlPlane)", "if (false)")] },
  { name: "ForceOff our own host", edits: [forceOff("if (ownHost)", "if (false)")] },
  { name: "ForceOff when most hosts are silent", edits: [forceOff("length > limit", "length > Infinity")] },
  { name: "ForceOff a host that came back while its BMC was read", edits: [editOf("src/hosts/sources/redfish/systems.ts")("    guard();\n", "")] },
  { name: "ForceOff a host that was heard while that was recorded", edits: [act("action.source, outage, grounds", "action.source, outageKey(context, host), grounds")], test: WRITES },
  { name: "stuck: forget the match on the Node", edits: [matches("this.#own.get(name) ?? match", "this.#own.get(name)")] },
  { name: "stuck: leave a fenced host Ready and untainted", edits: [decide('? { do: "freeVms" } : { do: "taint" }', '? { do: "freeVms" } : { do: "freeVms" }')] },
  { name: "lock-out: try a wrong password on every BMC at once", edits: [account("pLimit(1)", "pLimit(99)")], test: LOGINS },
  { name: "lock-out: pause for less than two counts last", edits: [account("65 * 60_000", "20 * 60_000")], test: LOGINS },
];

export const HOSTS = GUARDS.map((each) => ({ test: HOST_HISTORIES, ...each, name: `${each.name} (hosts)` }));
