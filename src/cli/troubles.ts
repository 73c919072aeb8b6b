/** What `status` leads with: one entry for each cause, with the pods that it holds up and what to do. Pure. */
import type { WaitingPod } from "../cluster/waiting-pods.ts";
import type { NodeReport } from "../controller/node-report.ts";
import type { Cause } from "../provider/interface.ts";
import { groupBy } from "../support/group.ts";
import { shellWord } from "../support/shell.ts";
import { withRemedy } from "./follow-request.ts";
import type { Session } from "./session.ts";
import { COMMAND, remedyFor } from "./show.ts";

/** Public: `stuck` in `status -o json`. */
export interface Trouble {
  reason: string;
  message: string;
  /** One for each node, or one for all of them. Commands are between backticks. */
  remedies: string[];
  /** The lost host, if that is the cause. */
  host?: string;
  nodes: string[];
  /** With no pod, these are what it is about. */
  subjects: string[];
  pods: { pod: string; node: string; since?: string; stranded: boolean; volumes: string[] }[];
}

interface Case extends Cause {
  report: NodeReport;
  host?: string;
  subject?: string;
  waiter?: { pod: WaitingPod; volume: string };
}

type Controller = Session["controller"];
type Finding = NodeReport["findings"][number];

const RECOVER = "Run `nodebridge recover NODE`.";
/** Only a process that keeps watching sees these end. */
const ENDS_BY_ITSELF = /^Nothing\b/;

/** Those that hold up a pod come first. */
export function troublesOf(
  reports: readonly NodeReport[],
  pods: readonly WaitingPod[],
  controller: Controller,
): Trouble[] {
  const byName = new Map(reports.map((report) => [report.node, report]));
  const ofPods = pods.flatMap((pod) =>
    pod.volumes.flatMap(({ claim, persistentVolume, holders, attachments }) =>
      holders.flatMap((holder): Case[] => {
        const report = byName.get(holder);
        if (!report) return [];
        const names = [...attachments, persistentVolume];
        const finding =
          report.findings.find(({ subject }) => names.includes(subject)) ??
          report.findings.find((each) => each.pods?.includes(pod.pod) ?? each.subject === pod.pod);
        const waiter = { pod, volume: claim ?? persistentVolume ?? "an inline volume" };
        return [{ ...(caseOf(report, finding, controller) ?? ordinaryWait(report, pod)), waiter }];
      }),
    ),
  );
  const ofNodes = reports
    // A node that was drained and deleted holds nothing up, whatever has become of its VM.
    .filter(({ phase, nodeExists, volumes }) => phase !== "Excluded" && (nodeExists || volumes.length > 0))
    .flatMap((report) => [undefined, ...report.findings].flatMap((each) => caseOf(report, each, controller) ?? []));
  return [...groupBy([...ofPods, ...ofNodes], keyOf).values()].map(troubleOf);
}

function caseOf(report: NodeReport, finding: Finding | undefined, controller: Controller): Case | undefined {
  const { host, vm, next } = report;
  if (host?.lost && host.fencedBy === undefined && vm.state === "unknown" && report.kubelet !== "beating") {
    const message = `Host ${host.name} is out of reach, so nothing proves that its VMs are off.`;
    const remedy = `Make sure that the host is off, then run \`nodebridge fence ${shellWord(host.name, "HOST")}\`.`;
    return { report, host: host.name, reason: "HostUnreachable", message, remedy };
  }
  // A node that is in doubt gives each of its volumes its own cause, which is then one trouble.
  const own = next.step === "wait" && finding?.reason === next.reason && finding.message === next.message;
  const cause = finding ?? causeOfNode(report, controller);
  if (!cause) return undefined;
  const subject = finding && !own ? (finding.claim ?? finding.subject) : undefined;
  const { reason, message, remedy } = withRemedy(cause);
  const unwatched = !controller && finding?.kind !== "vm" && ENDS_BY_ITSELF.test(remedy);
  return { report, subject, reason, message, remedy: unwatched || reason === "Paused" ? RECOVER : remedy };
}

function causeOfNode({ next, phase, taint, kubelet }: NodeReport, controller: Controller): Cause | undefined {
  if (next.step === "wait") return phase === "Healthy" || phase === "Recovered" ? undefined : next;
  const back = ["lift", "admitPods"].includes(next.step) || (taint === "ours" && kubelet === "beating");
  if (controller?.mode === "observe" && !back) {
    return { reason: "ObserveOnly", message: "A recovery is due, but the controller only observes.", remedy: "" };
  }
  const message = `${back ? "The node is back. " : ""}The next step is to ${next.description}.`;
  const remedy = controller ? "The controller is at work. To follow it, run `nodebridge recover NODE`." : RECOVER;
  return { reason: "StepDue", message, remedy };
}

function ordinaryWait(report: NodeReport, { node }: WaitingPod): Case {
  const remedy = "Nothing yet. If it lasts, run `nodebridge explain NODE`.";
  if (report.node === node)
    return { report, reason: "AttachUnderWay", message: "The attach has not finished.", remedy };
  const message = "The volume is still attached to a live node, where another pod may be using it.";
  return { report, reason: "AttachedElsewhere", message, remedy };
}

/** The same words about another node are the same cause. */
function keyOf({ host, reason, message, report }: Case): string {
  return host === undefined ? `${reason}/${message.replaceAll(report.node, "")}` : `host/${host}`;
}

function troubleOf(cases: readonly Case[]): Trouble {
  const [{ reason, message, host, report }] = cases as [Case];
  const unique = (pick: (each: Case) => string | undefined, among = cases): string[] => [
    ...new Set(among.flatMap((each) => pick(each) ?? [])),
  ];
  const pods = [...groupBy(cases, ({ waiter }) => waiter?.pod)].flatMap(([waiting, its]) => {
    if (!waiting) return [];
    const { pod, node, since, stranded } = waiting;
    return [{ pod, node, since, stranded, volumes: unique(({ waiter }) => waiter?.volume, its) }];
  });
  const remedies = unique((each) => remedyFor(each.report.node, each));
  const explain = ` For the evidence, run \`nodebridge explain ${shellWord(report.node, "NODE")}\`.`;
  const awaited = pods.flatMap(({ volumes }) => volumes);
  return {
    reason,
    message,
    remedies: remedies.map((each) => (COMMAND.test(each) || ENDS_BY_ITSELF.test(each) ? each : each + explain)),
    host,
    nodes: unique(({ report }) => report.node),
    subjects: unique(({ subject }) => subject).filter((each) => !awaited.includes(each)),
    pods,
  };
}
