/** Every write to the infra cluster. Each begins with a fresh read, which must agree with the caller's proof. */
import { isKubeError, isOutage, KubeError } from "../../src/kube/errors.ts";
import type { Cause, DetachResult, Disk, VmRef } from "../../src/provider/interface.ts";
import type { WritePreconditions, WriteResult } from "../../src/provider/interface.ts";
import { refusalOf } from "../../src/provider/write-checks.ts";
import { StaleError } from "../../src/support/errors.ts";
import { retryOnConflict } from "../../src/support/retry.ts";
import { Confirmer, InstanceChanged, staleOnConflict } from "./confirmer.ts";
import { planDetach } from "./disks.ts";
import type { Parts } from "./inspector.ts";
import { isFinal, type Vm, type Vmi } from "./model.ts";
import { instanceOf, isToldToStop } from "./next-start.ts";
import type { Port } from "./port.ts";

/** How long we trust KubeVirt's answer that it will carry a change of the VM's spec over to the VMI. */
const MIRRORED_FOR_MS = 60_000;
/** How long RBAC's refusal of a patch spares us another. */
const UNPATCHABLE_FOR_MS = 300_000;

type Detach = { confirmer: Confirmer; result: DetachResult };

export class Writer {
  readonly #port: Port;
  readonly #parts: Parts;
  #mirroredUntil = -Infinity;
  #unpatchable: { refusal: KubeError; until: number } | undefined;

  constructor(parts: Parts) {
    this.#port = parts.port;
    this.#parts = parts;
  }

  async detach(ref: VmRef, disks: readonly Disk[], preconditions: WritePreconditions): Promise<DetachResult> {
    const confirmer = await Confirmer.begin(this.#parts, ref, preconditions);
    const { inspection, snapshot } = confirmer.inspected;
    const { vm, label } = snapshot;
    const vmi = instanceOf(snapshot);
    const dead = inspection.state !== "running";
    const result: DetachResult = { tasks: [], failed: [], changed: false };
    const ids: string[] = [];
    for (const asked of disks) {
      const disk = inspection.disks?.find(({ id }) => id === asked.id);
      if (!disk) continue;
      if (disk.handles.some((handle) => !asked.handles.includes(handle))) {
        throw new StaleError(`Disk ${disk.id} of VM ${label} is now another volume`);
      }
      const refusal = refusalOf(disk, preconditions.proof);
      if (refusal) result.failed.push({ diskId: disk.id, ...refusal });
      else ids.push(disk.id);
    }

    try {
      await this.#carryOut(ids, { confirmer, result });
    } catch (error) {
      // What has landed stands. The next inspection shows what is left, and a failure that lasts will then come first.
      const changed = error instanceof InstanceChanged;
      if (result.tasks.length === 0 || !(changed || error instanceof KubeError)) throw error;
      result.changed ||= changed;
    }
    if (result.tasks.length > 0) result.changed ||= await this.#restarted(vm?.name ?? vmi?.name, vmi, dead);
    return result;
  }

  async powerOff(ref: VmRef, preconditions: WritePreconditions): Promise<WriteResult> {
    const confirmer = await Confirmer.begin(this.#parts, ref, preconditions);
    const { vm, vmi, label } = confirmer.inspected.snapshot;
    if (!vmi || isFinal(vmi)) return { tasks: [] };
    if (!vm || vm.runStrategy === "WaitAsReceiver") {
      throw new Error(`KubeVirt cannot stop ${label}: it has no VirtualMachine, or is the target of a migration.`);
    }
    if (isToldToStop(vm) && vmi.graceSeconds === 0) return { tasks: [] };
    await staleOnConflict(confirmer.send((guard) => this.#port.stop(vm.name, guard)));
    // The call names no instance, so it may have met a newer one. The next inspection judges whichever is there.
    const after = await this.#port.getVmi(vm.name).catch(() => undefined);
    if (after) this.#parts.history.noteVmi(after);
    return { tasks: [`stop virtualmachines/${vm.name} instance ${after?.uid ?? vmi.uid}`] };
  }

  async powerOn(ref: VmRef, preconditions: WritePreconditions): Promise<WriteResult> {
    const confirmer = await Confirmer.begin(this.#parts, ref, preconditions);
    const { snapshot, runStrategy } = confirmer.inspected;
    const { vm, label } = snapshot;
    const vmi = instanceOf(snapshot);
    if (!vm) throw new Error(`Cannot start ${label}: there is no such VirtualMachine.`);
    if (vm.deleting) throw new StaleError(`VM ${label} is being deleted`);
    if (vmi && !isFinal(vmi) && !vmi.deleting && vm.runStrategy !== "Halted") return { tasks: [] };
    const tasks: string[] = [];
    const wanted = vm.runStrategy === "Halted" ? runStrategy : vm.runStrategy;
    if (wanted === undefined || wanted === "Halted") {
      throw new Error(`Cannot start ${label}: we never saw how it ran. Set its run strategy in the infra cluster.`);
    }
    // RerunOnFailure starts by itself when the strategy has just changed.
    let needsRequest = wanted === "Manual" || (wanted === "RerunOnFailure" && vm.runStrategy === wanted);
    if (vm.runStrategy === "Halted") {
      if (vmi && !vmi.deleting) throw new StaleError(`KubeVirt has yet to act on the halt of VM ${label}`);
      try {
        const patch = confirmer.send((guard) => this.#port.editVm(vm, { runStrategy: wanted }, guard));
        const { version } = await staleOnConflict(patch);
        tasks.push(`patch virtualmachines/${vm.name} to version ${version}`);
      } catch (error) {
        // KubeVirt's own start call leaves the VM on Always, whatever it had been.
        if (wanted !== "Always" || !(error instanceof KubeError) || !isRbac(error)) throw error;
        needsRequest = true;
      }
    }
    if (needsRequest && !vm.requests.includes("Start")) {
      await staleOnConflict(confirmer.send((guard) => this.#port.start(vm.name, guard)));
      tasks.push(`start virtualmachines/${vm.name}`);
    }
    return { tasks };
  }

  async #carryOut(ids: string[], detach: Detach): Promise<void> {
    const { confirmer, result } = detach;
    const { inspection, snapshot } = confirmer.inspected;
    const { vm, unstarted, newest } = snapshot;
    const vmi = instanceOf(snapshot);
    const plan = planDetach(snapshot, ids, inspection.state !== "running");
    const halt = plan.instance === "halt";
    if (vm && (plan.clear.length > 0 || halt)) {
      const denial = await this.#clear(vm, plan.clear, halt, detach);
      if (denial) {
        // Nothing but a patch can halt a VM whose instance has finished.
        if (halt) result.failed.push(...ids.map((diskId) => ({ diskId, ...refused(denial) })));
        else await this.#removeVolumes(vm, plan.clear, denial, detach);
        plan.unplug = plan.unplug.filter((id) => !plan.clear.includes(id));
      }
    }
    const remaining = (list: readonly string[]): string[] =>
      list.filter((id) => !result.failed.some(({ diskId }) => diskId === id));
    if (vmi && plan.instance === "delete" && remaining(ids).length > 0) {
      const deleted = await this.#deleteInstance(vmi, remaining(ids), detach);
      if (deleted && unstarted && newest) newest.unused = true;
    }
    if (vmi) await this.#unplug(vmi, remaining(plan.unplug), detach);
  }

  /** One patch. If admission refuses it, one for each disk, so that the rest still move. Returns RBAC's refusal. */
  async #clear(vm: Vm, ids: string[], halt: boolean, { confirmer, result }: Detach): Promise<KubeError | undefined> {
    if (this.#unpatchable && this.#parts.clock.now() < this.#unpatchable.until && !halt)
      return this.#unpatchable.refusal;
    let current = vm;
    const patch = async (removeVolumes: string[]): Promise<KubeError | undefined> => {
      const runStrategy = halt && current.runStrategy !== "Halted" ? "Halted" : undefined;
      try {
        const edit = { removeVolumes, runStrategy } as const;
        current = await staleOnConflict(confirmer.send((guard) => this.#port.editVm(current, edit, guard)));
      } catch (error) {
        if (isKubeError(error, "invalid", "denied")) return error;
        throw error;
      }
      this.#parts.history.noteVm(current);
      result.tasks.push(`patch virtualmachines/${vm.name} to version ${current.version}`);
      return undefined;
    };
    const refusal = await patch(ids);
    if (!refusal) return undefined;
    if (isRbac(refusal)) return refusal;
    if (ids.length === 0) throw refusal;
    for (const diskId of ids) {
      const own = ids.length > 1 ? await patch([diskId]) : refusal;
      if (own) result.failed.push({ diskId, ...refused(own) });
    }
    return undefined;
  }

  /** For an account that may not patch VMs. This call takes no precondition, so each has a read of its own before it. */
  async #removeVolumes(vm: Vm, ids: string[], denial: KubeError, { confirmer, result }: Detach): Promise<void> {
    const vmi = instanceOf(confirmer.inspected.snapshot);
    if (this.#unpatchable?.refusal !== denial)
      this.#unpatchable = { refusal: denial, until: this.#parts.clock.now() + UNPATCHABLE_FOR_MS };
    for (const diskId of ids.filter((id) => !vm.removing.includes(id))) {
      const now = await this.#parts.reader.pair(vm.name);
      const started = now.vmi !== undefined && (now.vmi.uid !== vmi?.uid || now.vmi.host !== vmi.host);
      if (now.vm?.uid !== vm.uid || !now.vm.selected || started) {
        if (result.tasks.length === 0) throw new StaleError(`VM ${vm.name} has changed since it was read`);
        return void (result.changed = true);
      }
      confirmer.confirmed(now.readAt);
      try {
        await confirmer.send((guard) => this.#port.removeVolume(vm.name, diskId, guard));
        result.tasks.push(`removevolume virtualmachines/${vm.name} ${diskId}`);
      } catch (error) {
        if (!(error instanceof KubeError) || isOutage(error)) throw error;
        // Whichever permission the operator now grants should count at once.
        this.#unpatchable = undefined;
        result.failed.push({ diskId, ...refused(isRbac(error) ? denial : error) });
      }
    }
  }

  /**
   * The version in the request ensures that no host has taken the VMI since it was read. KubeVirt is often still
   * writing to it, so a conflict is common and worth another read.
   */
  #deleteInstance(first: Vmi, ids: string[], { confirmer, result }: Detach): Promise<boolean> {
    const deleteOnce = async (attempt: number): Promise<boolean> => {
      const vmi = attempt === 1 ? first : await this.#port.getVmi(first.name);
      if (vmi?.uid !== first.uid || !(isFinal(vmi) || vmi.unassigned)) {
        result.changed ||= vmi !== undefined;
        return false;
      }
      if (attempt > 1) confirmer.confirmed();
      if (vmi.deleting) return false;
      try {
        // KubeVirt often writes to the VMI after our patch, so a later read of it has the version to name.
        await confirmer.send((guard, latest) => this.#port.deleteVmi(latest ?? vmi, guard));
        result.tasks.push(`delete virtualmachineinstances/${vmi.name} ${vmi.uid}`);
        return true;
      } catch (error) {
        if (!isKubeError(error, "invalid", "denied")) throw error;
        result.failed.push(...ids.map((diskId) => ({ diskId, ...refused(error) })));
        return false;
      }
    };
    return retryOnConflict(deleteOnce, (error) => isKubeError(error, "conflict", "notFound"));
  }

  /** Under legacy hot-plug a running VMI ignores its VM's spec. This call takes no precondition. */
  async #unplug(vmi: Vmi, ids: string[], { confirmer, result }: Detach): Promise<void> {
    for (const diskId of ids) {
      if (this.#parts.clock.now() < this.#mirroredUntil) return;
      const now = await this.#port.getVmi(vmi.name);
      if (now?.uid !== vmi.uid) return void (result.changed = true);
      if (!now.plugs.some(({ name }) => name === diskId)) continue;
      confirmer.confirmed();
      try {
        const answer = await confirmer.send((guard) => this.#port.unplug(vmi.name, diskId, guard));
        if (answer === "mirrored") this.#mirroredUntil = this.#parts.clock.now() + MIRRORED_FOR_MS;
        else result.tasks.push(`removevolume virtualmachineinstances/${vmi.name} ${diskId}`);
      } catch (error) {
        if (!(error instanceof KubeError) || isOutage(error)) throw error;
        result.failed.push({ diskId, ...refused(error) });
      }
    }
  }

  /** Shows a start that has landed. One that is still on its way is for the next inspection to allow for. */
  async #restarted(name: string | undefined, before: Vmi | undefined, dead: boolean): Promise<boolean> {
    const after = name === undefined ? undefined : await this.#port.getVmi(name).catch(() => null);
    // The write has been answered, so this read's failure is not its own.
    if (after === null) return false;
    if (after) this.#parts.history.noteVmi(after);
    return after ? after.uid !== before?.uid : !dead;
  }
}

function isRbac(error: KubeError): boolean {
  return error.kind === "denied" && !/denied (the )?request/.test(error.message);
}

function refused(error: KubeError): Cause {
  const remedy = isRbac(error)
    ? "Grant the rule that `nodebridge check` prints."
    : "Resolve what the infra cluster objects to. The detach is tried again.";
  return { reason: "DetachRefused", message: error.message, remedy };
}
