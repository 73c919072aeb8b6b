/** `--profile`: where the time of one death went. */
import type { AuditEntry } from "../lab/audit.ts";
import type { Scene } from "../lab/scene.ts";
import { progress } from "./figures.ts";
import { now } from "./stage.ts";

export interface Note {
  /** In milliseconds since the epoch. */
  at: number;
  what: string;
}

export function noteOf({ at, verb, resource, subresource, name, code, body }: AuditEntry): Note {
  const reason = Array.isArray(body) ? (body.at(-1).value?.wait?.reason ?? "") : "";
  return { at, what: `${verb} ${resource}${subresource ? `/${subresource}` : ""} ${name} ${code} ${reason}` };
}

/** The bridge's writes in this scene, among `more`, from the death until the pod runs. */
export async function printProfile(scene: Scene, diedAt: number, runningAt: number, more: Note[]): Promise<void> {
  const [from, to] = [diedAt, runningAt].map((at) => at + Date.now() - now());
  const toInfra = (await scene.infraWrites()).map(({ at, action, vm }) => ({ at, what: `${action} ${vm}` }));
  const notes = [
    ...scene
      .writes()
      .filter(({ resource }) => resource !== "events")
      .map(noteOf),
    ...toInfra,
    ...more,
  ].filter(({ at }) => at >= from && at <= to);
  progress(`the death in ${scene.name}`);
  for (const { at, what } of [...notes.toSorted((a, b) => a.at - b.at), { at: to, what: "the pod is Running" }]) {
    progress(`${((at - from) / 1000).toFixed(2).padStart(7)} s  ${what}`);
  }
}
