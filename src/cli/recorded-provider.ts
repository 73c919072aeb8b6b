/** Answers in a provider's place from the NodeVMs of a live controller. R6: it can't write, so no step rests on it. */
import { type ClusterCache, vmKey } from "../cluster/cache.ts";
import { heardBetween } from "../cluster/heartbeats.ts";
import type { LeaderSettings } from "../cluster/leader-settings.ts";
import type { NodeRecord, NodeStatus, RecordedInspection } from "../cluster/nodevm.ts";
import { because } from "../policy/reasons.ts";
import { unknownVm } from "../policy/verdict.ts";
import type { Cause, Disk, Identification, Inquiry, Inspection, Provider, Verdict } from "../provider/interface.ts";

const NOT_RECORDED: Cause = {
  reason: "NotRecorded",
  message: "The controller has not recorded this node's VM yet.",
  remedy: "Ask again in a few seconds. If it stays so, apply this release's CRD, or pass --config with a provider.",
};

type Recorded = NonNullable<NodeStatus["verdict"]> & Omit<RecordedInspection, "earlier">;

const refuse = (): Promise<never> => Promise.reject(new Error("This command has no provider credentials."));

/** `cache` is a function because a Bridge is built after its providers. */
export function recordedProvider(named: LeaderSettings["providers"][number], cache: () => ClusterCache): Provider {
  const statusOf = (node = ""): NodeStatus => cache().records.get(node)?.status ?? {};
  return {
    ...named,
    endpoints: [],
    conditionalDetach: false,
    secondHand: true,
    identify: async ({ nodeName }) => identify(named.name, statusOf(nodeName)),
    inspect: async ({ id }, inquiry) => {
      const node = inquiry.nodeName ?? cache().recordsWithVm(vmKey({ provider: named.name, id }))[0]?.name;
      return inspect(id, statusOf(node), inquiry);
    },
    holders: () => [],
    detach: refuse,
    powerOff: refuse,
    powerOn: refuse,
    check: async () => [],
    watch: async () => {},
    reload: async () => {},
    close: async () => {},
  };
}

/** The controller has listened for a kubelet already. Its word holds until the next heartbeat. */
export function adoptSilences({ records, heartbeats }: ClusterCache): void {
  const adopt = (record: NodeRecord | undefined): void => {
    const mark = record?.status.inspection?.silentAfter;
    if (record && mark !== undefined && !heardBetween(mark, heartbeats.mark(record.name)))
      heartbeats.takeAsSilent(record.name);
  };
  for (const record of records.values()) adopt(record);
  records.onChange(adopt);
}

function identify(provider: string, { vm, verdict, inspection }: NodeStatus): Identification {
  if (vm) return vm.provider === provider ? { kind: vm.missing ? "missing" : "matched", vm } : { kind: "foreign" };
  if (!verdict || !inspection) return { kind: "unknown", ...NOT_RECORDED };
  return { kind: "unknown", reason: verdict.reason, message: inspection.message, remedy: inspection.remedy };
}

function inspect(id: string, { vm, verdict, inspection, host }: NodeStatus, inquiry: Inquiry): Inspection {
  const current = vm?.id === id && verdict && inspection ? { ...verdict, ...inspection } : undefined;
  const recorded: Recorded | undefined = current ?? inspection?.earlier?.find((each) => each.id === id);
  if (!recorded) return unknownVm(NOT_RECORDED);
  const { incarnation, unidentified } = recorded;
  const disks = disksOf(recorded, inquiry);
  return { ...verdictOf(recorded), host: current && host, incarnation, disks, unidentified, memory: inquiry.memory };
}

function verdictOf(recorded: Recorded): Verdict {
  const { state, reason, message, remedy, evidence, settling, fenceable, unstoppable, nextStart } = recorded;
  const cause = { reason, message, remedy, evidence };
  if (state === "running") return { ...cause, state, settling, unstoppable };
  // R10: a person's word counts only through its request, so the observation has to apply that anew.
  const byWord = reason === because.confirmedFenced("", "").reason;
  if (state !== "unknown" && !byWord) return { ...cause, state, nextStart };
  const facts = evidence.filter((fact) => !byWord || fact !== message);
  return { ...cause, evidence: facts, state: "unknown", settling, fenceable, nextStart };
}

function disksOf({ state, disks }: Recorded, { volumes }: Inquiry): Disk[] | undefined {
  const attached =
    state === "running" ? volumes.map(({ handle }) => ({ handles: [handle], removable: true })) : undefined;
  return (disks ?? attached)?.map((disk, index) => ({ id: String(index), ...disk }));
}
