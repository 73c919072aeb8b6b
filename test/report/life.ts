/** One node's record as the real policy and the real summary keep it, through the situations that a test gives. */
import { stamped } from "../../src/controller/expectations.ts";
import { withFinished } from "../../src/controller/recoveries.ts";
import { summarise, withRecovery } from "../../src/controller/status.ts";
import { decide } from "../../src/policy/decide.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { eventsOfChange, eventsOfStep } from "../../src/report/event-messages.ts";
import { actionRecord } from "../../src/controller/listener.ts";
import { anObservation, aVm, heldBy, kubelet, tainted, WALL } from "../policy/builders.ts";

export const at = (seconds: number) => new Date(WALL + seconds * 1000).toISOString();

export const healthy = (over = {}) => {
  const vm = aVm("running", {}, { host: { name: "h7" } });
  return { vm, kubelet: kubelet("beating"), volumes: [heldBy(vm, { anomalousForMs: undefined })], ...over };
};

/** The kubelet was last heard at second 0. */
export const silent = (state: string, inspection = {}, over = {}) => {
  const vm = aVm(state, {}, inspection);
  return { vm, kubelet: { ...kubelet("silent"), heardAt: WALL }, volumes: [heldBy(vm, { claim: "ns/data" })], ...over };
};

export const freed = (inspection = {}, over = {}) =>
  silent("stopped", inspection, { node: tainted("NoExecute"), volumes: [], ...over });

export class Life {
  status: any = {};
  events: any[] = [];
  policy: any;
  /** The next look is a new leader's first. */
  resumed = false;

  constructor(policy = {}) {
    this.policy = { ...DEFAULT_POLICY, ...policy };
  }

  /** Takes the steps that only write the record, and then waits. Any other step is left to the next situation. */
  sees(seconds: number, given: object): this {
    const wallMs = WALL + seconds * 1000;
    for (;;) {
      const observation = anObservation({ ...given, wallMs, status: this.status });
      const { step, findings } = decide(observation, this.policy);
      if (step.do === "record" || step.do === "finish") {
        this.status =
          step.do === "record" ? withRecovery(observation, this.policy, wallMs) : withFinished(observation, wallMs);
        const record = actionRecord({ ...observation, status: this.status }, step, wallMs);
        this.events.push(...eventsOfStep({ ...record, result: "done" }));
        continue;
      }
      if (step.do !== "wait") return this;
      const before = this.status;
      this.status = summarise(observation, step, findings, this.resumed);
      this.resumed = false;
      this.events.push(...eventsOfChange(this.status, before));
      return this;
    }
  }

  /** The effect of a step of ours has shown. */
  did(seconds: number, step: any): this {
    this.status = stamped(this.status, step, [], WALL + seconds * 1000);
    return this;
  }

  condition(type: string) {
    return this.status.conditions.find((each) => each.type === type);
  }

  record(name = "worker-3"): any {
    return { name, status: JSON.parse(JSON.stringify(this.status)) };
  }
}
