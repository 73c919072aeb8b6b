/** `fence` in a workload cluster: one confirmation for each node of the host, and the infra steps that the account may take. */
import type { NodeStatus } from "../../cluster/nodevm.ts";
import { planProviders, type Setup } from "../../config/load.ts";
import type { NodeReport } from "../../controller/node-report.ts";
import { HostHeardError, type ManualFence } from "../../hosts/manual-fence.ts";
import { DEFAULT_HOSTS_POLICY } from "../../hosts/policy/settings.ts";
import { infraOf } from "../../hosts/tenant-access.ts";
import { ignoring } from "../../kube/errors.ts";
import { refusalByMode } from "../../policy/request.ts";
import type { Cause } from "../../provider/interface.ts";
import { joinListeners } from "../../report/audit.ts";
import { eventsOf } from "../../report/recorder.ts";
import { sleep } from "../../support/clock.ts";
import { silentLog } from "../../support/log.ts";
import { closest } from "../../support/suggest.ts";
import { plural } from "../../support/text.ts";
import { callerOf } from "../connect.ts";
import { followRequests, type RequestResult, withRemedy } from "../follow-request.ts";
import { openSession, type Session } from "../session.ts";
import { unlessStopped } from "../stop.ts";
import { waitForKubelets } from "../wait.ts";
import type { FenceDialog, FenceResult } from "./dialog.ts";
import { guestHeard, guestKubelets } from "./guest-kubelets.ts";
import { declareOff, liftFence, listenTo, openFence, stepsLeft, unfinished } from "./infra.ts";

/** Kubernetes and vCenter each take about a minute to miss a host. */
const NOTICE_MS = 90_000;
const EVENT_FLUSH_MS = 5000;
const PLAN = "Taint its nodes, detach their disks, release the attachments and force-delete the pods.";
const INFRA_PLAN = "In the infra cluster, fence the host and force-delete the pods of all its VMs, other tenants' too.";
/** No retry gets past these. */
const FOR_A_PERSON = ["HostUnreachable", "NotRemovable", "DetachRefused"];
/** Only the end of the VM's pods in the infra cluster gets past this. */
const INSTANCE_LINGERS = "InstanceLingers";

export async function fenceInTenant(dialog: FenceDialog, setup: Setup): Promise<FenceResult> {
  const { call, printer } = dialog;
  const events = eventsOf(() => session.bridge, setup.connection, silentLog);
  const options = { listener: joinListeners(printer, events), wantsProviders: true };
  const session: Session = await unlessStopped(openSession(call, setup, options), call.stop);
  try {
    return await fenceNodes(dialog, session);
  } finally {
    await events.flush(EVENT_FLUSH_MS);
    await session.close();
  }
}

async function fenceNodes(dialog: FenceDialog, session: Session): Promise<FenceResult> {
  const { call, host } = dialog;
  const all = await unlessStopped(session.reports(call, false), call.stop);
  const onHost = all.filter((each) => each.phase !== "Excluded" && isNamed(each.host?.name, host));
  const fence = await infraFence(dialog, session, onHost);
  if (call.flags.lift) return liftFence(fence, dialog);
  if (onHost.length === 0) throw unknownHost(host, all);
  const refusal = call.flags.dryRun ? undefined : refusalByMode({ ...session.setup.config.policy, ...modeOf(session) });
  if (refusal) return { outcome: "Refused", ...refusal, left: [withRemedy(refusal).remedy] };

  const reports = await unlessStopped(silentNodes(dialog, session, onHost, fence), call.stop);
  const vms = reports.map(({ vm, node, pods }) => ({ vm: vm.name ?? "", node, pods }));
  fence?.heed(guestKubelets(session.bridge.context, fence, vms));
  const ended = await dialog.confirm(vms, fence?.rights.pods === "all" ? `${PLAN} ${INFRA_PLAN}` : PLAN);
  if (ended) return ended;

  const caller = await callerOf(session.setup.client);
  const { freed } = fence ? await declareOff(fence, dialog, caller) : { freed: Promise.resolve(true) };
  // R10: each node's request rests on the same word.
  const lapsed = new AbortController();
  freed.catch((error: unknown) => error instanceof HostHeardError && lapsed.abort(error));
  const following = { printer: dialog.printer, call: { ...call, stop: AbortSignal.any([call.stop, lapsed.signal]) } };
  const [infra, followed] = await Promise.allSettled([freed, recoverNodes(following, session, reports, caller, fence)]);
  if (infra.status === "rejected") throw infra.reason;
  if (followed.status === "rejected") throw followed.reason;
  const lingers = followed.value.some(({ reason }) => reason === INSTANCE_LINGERS);
  return resultOf(dialog, followed.value, infra.value, fence || lingers ? stepsLeft(host, fence) : []);
}

const isNamed = (name: string | undefined, typed: string): boolean => name?.toLowerCase() === typed;

const modeOf = ({ controller }: Session): { mode?: "recover" | "observe" } =>
  controller?.mode ? { mode: controller.mode } : {};

function unknownHost(host: string, reports: readonly NodeReport[]): Error {
  const names = [...new Set(reports.flatMap((each) => each.host?.name ?? []))];
  const ofNode = reports.find(({ node }) => node === host)?.host?.name;
  const guess = ofNode ?? names.find((name) => name.toLowerCase().startsWith(`${host}.`)) ?? closest(host, names);
  const remedy = guess ? `Did you mean ${guess}?` : "`nodebridge status -o wide` lists the hosts.";
  return new Error(`No node of this cluster has its VM on a host named "${host}". ${remedy}`);
}

/** Undefined unless this is a KubeVirt host whose Node the provider's account may read. */
async function infraFence(
  dialog: FenceDialog,
  session: Session,
  onHost: readonly NodeReport[],
): Promise<ManualFence | undefined> {
  if (session.source === "record") return undefined;
  for (const plan of await planProviders(session.setup, dialog.call.flags)) {
    const vms = onHost.flatMap(({ vm }) => (vm.provider === plan.entry.name ? (vm.name ?? []) : []));
    // A host that is back has none of its old VMs.
    const infra = vms.length > 0 || dialog.call.flags.lift ? await infraOf(plan) : undefined;
    const options = infra && {
      client: infra.client,
      policy: DEFAULT_HOSTS_POLICY,
      own: { namespace: infra.namespace, vms },
    };
    const fence = options && (await openFence(dialog, options).catch(ignoring("denied")));
    if (fence) return fence;
  }
  return undefined;
}

/** Their reports from live reads, once they and their host are known to be silent. Throws `HostHeardError` otherwise. */
async function silentNodes(
  dialog: FenceDialog,
  session: Session,
  onHost: readonly NodeReport[],
  fence: ManualFence | undefined,
): Promise<NodeReport[]> {
  const { call, host } = dialog;
  const { clock } = session.bridge.context;
  const [names, since] = [onHost.map(({ node }) => node), clock.now()];
  const read = async (): Promise<NodeReport[]> => {
    const reports = await Promise.all(names.map((name) => session.report(name, true)));
    const here = reports.filter((each) => isNamed(each.host?.name, host));
    const alive = here.find(({ kubelet }) => kubelet === "beating");
    if (alive) throw guestHeard(alive.node, host);
    return here;
  };
  await Promise.all([waitForKubelets(session.bridge, names, call).then(read), fence && listenTo(fence, dialog)]);
  for (;;) {
    const reports = await read();
    const lost = reports.some((each) => each.host?.lost || each.vm.state === "unknown" || each.host?.fencedBy);
    if (lost || (fence?.rights.fence && fence.rights.markNotReady)) return reports;
    const mayBeMissed = reports.some(({ vm }) => vm.state === "running") && clock.now() - since < NOTICE_MS;
    if (!mayBeMissed || call.stop.aborted)
      throw new HostHeardError(`The infrastructure is in touch with host ${host}.`);
    call.terminal.progress(`Waiting for the infrastructure to miss host ${host}...`);
    await sleep(clock, 1000, call.stop);
  }
}

async function recoverNodes(
  { call, printer }: Pick<FenceDialog, "call" | "printer">,
  session: Session,
  reports: readonly NodeReport[],
  caller: string,
  fence: ManualFence | undefined,
): Promise<RequestResult[]> {
  const assessments = await Promise.all(
    reports.map(({ node, vm }) => session.assess(node, { caller, reason: call.flags.reason, confirmFenced: vm.name })),
  );
  const podsGo = fence !== undefined && (fence.rights.pods !== "none" || fence.isInHand);
  const stopAt = (_node: string, wait: Cause, { phase }: NodeStatus): Cause | undefined => {
    const stands = FOR_A_PERSON.includes(wait.reason) || (wait.reason === INSTANCE_LINGERS && !podsGo);
    return phase === "Recovering" && stands ? wait : undefined;
  };
  const refused = assessments.flatMap(({ report: { node }, request, refusal }): RequestResult[] =>
    refusal ? [{ node, outcome: "Refused", ...refusal, request, ledBy: "command" }] : [],
  );
  const due = assessments.filter(({ refusal }) => !refusal);
  return [...(due.length > 0 ? await followRequests(session, due, call, { printer, stopAt }) : []), ...refused];
}

function resultOf(dialog: FenceDialog, nodes: RequestResult[], freed: boolean, left: string[]): FenceResult {
  const open = nodes.filter(({ outcome }) => outcome !== "Done");
  if (open.length === 0 && !freed) return { ...unfinished(dialog), nodes };
  if (open.length === 0) {
    const message = `The disks of ${plural(nodes.length, "node")} on host ${dialog.host} are free.`;
    return { outcome: "Done", reason: "HostFenced", message, nodes, left };
  }
  const unserved = open.some(({ ledBy, outcome }) => ledBy === "command" && outcome === "Stopped");
  const then = unserved
    ? "No controller is running, so run this command again afterwards."
    : "The controller then finishes by itself.";
  const refused = nodes.every(({ outcome }) => outcome === "Refused");
  return {
    outcome: refused ? "Refused" : "Stopped",
    reason: open[0]?.reason ?? "",
    message: `The disks of ${plural(open.length, "node")} on host ${dialog.host} are not free yet.`,
    // The infra steps say all that these would, and say it once.
    nodes: nodes.map((each) => (each.reason === INSTANCE_LINGERS ? { ...each, remedy: "" } : each)),
    left: refused ? left : [...left, then],
  };
}
