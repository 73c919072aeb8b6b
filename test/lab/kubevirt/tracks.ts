/** Reduces watch events, recorded or live, to the states that each object of one VM passed through. */
import { computeOf, isDeleting, isFinal, isHotplug, isTrue, isUnschedulable } from "./objects.ts";

const LABELS = { VirtualMachine: "VM", VirtualMachineInstance: "VMI", launcher: "launcher", hotplug: "hp-volume" };

export class Tracks {
  /** Such as `"VMI 2 phase": ["Pending", "Scheduling"]`. Objects and disks are numbered as they appear. */
  readonly states: Record<string, string[]> = {};
  /** The resourceVersion at which a track first reached a state, by `"TRACK: STATE"`. One etcd orders all kinds. */
  readonly versions = new Map<string, number>();
  readonly #seen = new Map<string, string[]>();

  event(kind: string, type: string, object: any): void {
    const { metadata, spec, status = {} } = object;
    const part = kind === "Pod" ? (metadata.name.startsWith("hp-volume-") ? "hotplug" : "launcher") : kind;
    const label = this.#number(LABELS[part as keyof typeof LABELS], metadata.uid);
    const note = (track: string, state: unknown) => this.note(`${label} ${track}`, state, +metadata.resourceVersion);
    const disk = (name: string) => this.#number("disk", name);
    const disks = ({ volumes }: any) => volumes.filter(isHotplug).map(({ name }: any) => disk(name));

    if (type === "DELETED") return note("object", "gone");
    note("object", isDeleting(object) ? "deleting" : "exists");
    if (part === "VirtualMachine") {
      note("strategy", spec.runStrategy ?? spec.running);
      note("disks", disks(spec.template.spec));
      note("requests", status.stateChangeRequests?.map(({ action }: any) => action) ?? []);
      note("volume requests", status.volumeRequests?.flatMap(Object.keys) ?? []);
    } else if (part === "VirtualMachineInstance") {
      note("phase", status.phase);
      note("disks", disks(spec));
      // A final VMI may be deleted before its condition has caught up.
      note("ready", isTrue(object, "Ready") && !isFinal(object));
      note("unschedulable", isUnschedulable(object));
      note("marked for eviction", status.evacuationNodeName !== undefined);
      note("has migrationState", status.migrationState !== undefined);
      const entries = (status.volumeStatus ?? []).filter(({ hotplugVolume }: any) => hotplugVolume);
      for (const name of new Set([...entries.map((entry: any) => entry.name), ...(this.#seen.get("disk") ?? [])])) {
        const phase = entries.find((entry: any) => entry.name === name)?.phase;
        if (phase ?? this.states[`${label} ${disk(name)}`]) note(disk(name), phase ?? "unlisted");
      }
    } else if (part === "launcher") {
      const { running, terminated } = computeOf(object);
      note("compute", terminated?.reason ?? (running ? "running" : spec.nodeName ? "has a host" : "has no host"));
      note("phase", status.phase);
      note("ready", isTrue(object, "Ready"));
    } else {
      note("phase", status.phase);
    }
  }

  note(track: string, value: unknown, version?: number): void {
    const state = String(value);
    // Whether a disk shows as Bound depends on how soon the controller's cache has its pod.
    if (state === "Bound") return;
    const states = (this.states[track] ??= []);
    if (states.at(-1) !== state) states.push(state);
    if (version && !this.versions.has(`${track}: ${state}`)) this.versions.set(`${track}: ${state}`, version);
  }

  /** Keeps only the present state of each track. */
  forgetHistory(): void {
    for (const states of Object.values(this.states)) states.splice(0, states.length - 1);
    this.versions.clear();
  }

  #number(what: string, id: string): string {
    const seen = this.#seen.get(what) ?? [];
    if (!seen.includes(id)) seen.push(id);
    this.#seen.set(what, seen);
    return `${what} ${seen.indexOf(id) + 1}`;
  }
}
