/** R6 and R9 for one provider call: each of its writes follows a recent read, and one that gets no answer says so. */
import { isKubeError, mayHaveLanded } from "../../src/kube/errors.ts";
import type { VmRef, WritePreconditions } from "../../src/provider/interface.ts";
import { BAD_RECORD } from "../../src/provider/unknown.ts";
import { assertIdle, assertMayWrite, assertUnchanged } from "../../src/provider/write-checks.ts";
import { messageOf, StaleError, UnansweredError } from "../../src/support/errors.ts";
import { subjectOf } from "./identity.ts";
import { inspectOrThrow, type Inspected, type Parts } from "./inspector.ts";
import { readMemory } from "./memory.ts";
import { isFinal, type Vmi } from "./model.ts";
import { instanceOf } from "./next-start.ts";

/** After this long a write gets a new read of the instance. A fast API never needs one. */
const READ_AGAIN_AFTER_MS = 2000;

/** The read between two writes found another instance, or that a host has taken this one. */
export class InstanceChanged extends StaleError {}

export class Confirmer {
  readonly inspected: Inspected;
  readonly #parts: Parts;
  readonly #preconditions: WritePreconditions;
  #readAt = -Infinity;

  private constructor(parts: Parts, preconditions: WritePreconditions, inspected: Inspected) {
    this.#parts = parts;
    this.#preconditions = preconditions;
    this.inspected = inspected;
  }

  /** `vmSelector` is enforced here: a VM outside it is `unknown`, and `confirmFenced` can't stand in for that. */
  static async begin(parts: Parts, ref: VmRef, preconditions: WritePreconditions): Promise<Confirmer> {
    const { proof } = preconditions;
    const subject = subjectOf(ref);
    if (!subject) throw new StaleError(BAD_RECORD.message);
    const inspected = await inspectOrThrow(parts, ref, subject, {
      fresh: true,
      memory: proof.memory,
      volumes: [],
      nodeName: undefined,
      nodeExists: true,
      fencedIncarnation: proof.fenceable ? proof.incarnation : undefined,
      fenceRequest: readMemory(proof.memory, ref.id)?.confirmation?.request,
    });
    const confirmer = new Confirmer(parts, preconditions, inspected);
    const { inspection, snapshot } = inspected;
    // With nothing left to write to, there is nothing to confirm.
    if (!snapshot.vm && !instanceOf(snapshot) && proof.state === "gone") return confirmer;
    if (inspection.reason === "OutsideSelector") throw new StaleError(inspection.message);
    assertUnchanged(inspection, proof);
    confirmer.confirmed(snapshot.readAt);
    return confirmer;
  }

  /** A read of the instance, answered at `readAt`, agrees with the proof. Slower reads beside it may have aged it. */
  confirmed(readAt = this.#parts.clock.now()): void {
    this.#readAt = readAt;
    if (this.#isRecent()) this.#preconditions.confirmed?.(this.#parts.clock.now() - readAt);
  }

  /** `latest` is the instance, if it was read again for this write. */
  async send<T>(write: (guard: () => void, latest: Vmi | undefined) => Promise<T>): Promise<T> {
    assertIdle(this.inspected.inspection);
    const latest = this.#isRecent() ? undefined : await this.#readAgain();
    try {
      return await write(() => assertMayWrite(this.#preconditions), latest);
    } catch (error) {
      throw mayHaveLanded(error) ? new UnansweredError(messageOf(error)) : error;
    }
  }

  #isRecent(): boolean {
    return this.#parts.clock.now() - this.#readAt < READ_AGAIN_AFTER_MS;
  }

  async #readAgain(): Promise<Vmi | undefined> {
    const { snapshot, inspection } = this.inspected;
    const before = instanceOf(snapshot);
    const name = snapshot.vm?.name ?? before?.name;
    const now = name === undefined ? undefined : await this.#parts.port.getVmi(name);
    const same = (["uid", "host", "paused", "migrating"] as const).every((key) => now?.[key] === before?.[key]);
    const ended = inspection.state === "running" && (!now || isFinal(now));
    if (ended || (now && !same)) throw new InstanceChanged(`VM ${snapshot.label} has changed since it was read`);
    this.confirmed();
    return now;
  }
}

export async function staleOnConflict<T>(write: Promise<T>): Promise<T> {
  try {
    return await write;
  } catch (error) {
    const gone = isKubeError(error, "notFound") && error.objectName !== undefined;
    throw gone || isKubeError(error, "conflict") ? new StaleError(error.message) : error;
  }
}
