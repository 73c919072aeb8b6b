/** What keeps a live holder's Lease from being released, and a release from holding up a recovery. */
import { editOf, type Mutation } from "./mutation.ts";

const policy = editOf("src/policy/dead-leaders.ts");
const holders = editOf("src/policy/lease-holders.ts");
const reads = editOf("src/controller/observe/dead-leaders.ts");
const LOOP = "test/controller/dead-leaders.test.ts";
const NAMES = "test/policy/lease-holders.test.ts";

// prettier-ignore
export const LEASES: Mutation[] = [
  { name: "R1 Lease: release one that was renewed after the proof", edits: [policy(" && lease.renewTime === renewTime", "")], test: LOOP },
  { name: "R1 Lease: take a renewal for a new sighting", edits: [policy("known.some((each) => each.uid === uid)", "false")], test: LOOP },
  { name: "R1 Lease: trust a late first read", edits: [policy("!(Date.parse(lease.storedAt) <= provenAtMs)", "false")], test: LOOP },
  { name: "R1 Lease: trust a slow first read", edits: [reads("context.clock.now() - askedAt > PROMPT_MS", "false")], test: LOOP },
  { name: "R2 Lease: release in spite of a namesake", edits: [policy(" && namesake === undefined", "")], test: LOOP },
  { name: "R2 Lease: look for no namesake in other namespaces", edits: [reads("cluster.podsNamed(it)", "[]")], test: LOOP },
  { name: "R2 Lease: look for no namesake by hostname", edits: [reads("cluster.podsIn(first.namespace)", "[]")], test: LOOP },
  { name: "R2 Lease: let any pod on the host's network stand for the node", edits: [holders(" && each.namespace === lease.namespace", "")], test: NAMES },
  { name: "R5 Lease: release outside the listed namespaces", edits: [policy("policy.releaseLeasesIn.includes(namespace) && ", "")], test: LOOP },
  { name: "R5 Lease: release a heartbeat", edits: [editOf("src/cluster/election-leases.ts")("!spec?.acquireTime || !spec.", "!spec?.")], test: LOOP },
  { name: "R5 Lease: accept kube-node-lease", edits: [editOf("src/config/schema.ts")("name !== NODE_LEASE_NAMESPACE", "true")], test: NAMES },
  { name: "R6 Lease: release whatever the version", edits: [editOf("src/cluster/cluster.ts")("metadata: exactly(lease), ", "")], test: LOOP },
  { name: "R8 Lease: release another nodebridge's", edits: [policy("lease.ofNodebridge || ", "")], test: LOOP },
  { name: "R8 Lease: release our own", edits: [policy(" || leaseName(lease) === owner", "")], test: NAMES },
  { name: "R9 Lease: send a second release while the first may land", edits: [editOf("src/controller/step-result.ts")("write.running ?", "false ?")], test: LOOP },
  { name: "R11 Lease: wait for a release's answer", edits: [editOf("src/controller/act.ts")("within(clock, LEASE_ANSWER_MS, write)", "write")], test: LOOP },
  { name: "R11 Lease: wait for the first read", edits: [reads("0 : FIRST_WAIT_MS", "0 : 60_000")], test: LOOP },
  { name: "R11 Lease: keep quiet about it in observe mode", edits: [policy(' && policy.mode === "recover"', "")], test: LOOP },
  { name: "R11 Lease: keep quiet about it in a pause", edits: [policy(" && !pauseHold(observation)", "")], test: LOOP },
];
