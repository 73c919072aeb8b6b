/** The guards on a standby's taking the Lease of a leader that has died with its node. */
import { editOf, type Mutation } from "./mutation.ts";

const policy = editOf("src/policy/takeover.ts");
const placement = editOf("src/cluster/placement.ts");
const leader = editOf("src/kube/leader.ts");
const standby = editOf("src/controller/standby.ts");
const [TABLE, REPLICAS] = ["test/policy/takeover.test.ts", "test/controller/standby.test.ts"];

// prettier-ignore
export const TAKEOVER: Mutation[] = [
  { name: "R8 take over from a leader on a Node of the same name", edits: [policy("node?.uid === placement.nodeUID && node.bootId", "node?.bootId")], test: TABLE },
  { name: "R8 take over from a leader of another boot", edits: [policy(" && node.bootId === placement.bootID", "")], test: TABLE },
  { name: "R8 take over from a leader whose VM is not down", edits: [policy("if (!isDown(vm)) {", "if (false) {"), policy("return isDown(vm) && ", "return ")] },
  { name: "R8 take over on a cached proof", edits: [policy('if (read !== "fresh") return { do: "read" };', "")], test: TABLE },
  { name: "R8 take over with no missed heartbeat", edits: [policy("if (objection) return", "if (false) return")], test: TABLE },
  { name: "R8 take over on confirmFenced", edits: [policy(" && !proof", "")], test: TABLE },
  { name: "R8 take over on a host's fence", edits: [policy(" && !inspection.host?.lost", "")], test: TABLE },
  { name: "R8 take over on an unconfirmed match", edits: [policy(" && identity?.confirmed === true && !identity.named", " && !identity?.named")], test: TABLE },
  { name: "R8 take over on a VM that a person named", edits: [policy(" && !identity.named", "")], test: TABLE },
  { name: "R8 take over just after a renewal", edits: [policy("Math.min(downForMs, unrenewedForMs)", "downForMs")], test: TABLE },
  { name: "R8 take over before the last writes have landed", edits: [policy("Math.min(downForMs, unrenewedForMs)", "unrenewedForMs")], test: REPLICAS },
  { name: "R8 take over from a leader that renewed after the proof", edits: [standby("downForMs, renewedSinceProof }", "downForMs, renewedSinceProof: false }")], test: REPLICAS },
  { name: "R8 take over on an earlier holder's placement", edits: [placement("placement.holder === lease?.spec?.holderIdentity ? placement : undefined", "{ ...placement, holder: lease?.spec?.holderIdentity ?? '' }")], test: REPLICAS },
  { name: "R8 take over from a hosted leader", edits: [placement("return isHere ?", "return true ?")], test: REPLICAS },
  { name: "R8 take over a Lease that has moved since the decision", edits: [leader(" && lease.spec.renewTime === dead.renewal", "")], test: REPLICAS },
  { name: "R8 take over though the kubelet has been heard since", edits: [leader("signal, dead.guard)", "signal)")], test: REPLICAS },
  { name: "R8 take over a Lease that was never seen renewed", edits: [leader(" || !this.#seenLive", "")], test: REPLICAS },
];
