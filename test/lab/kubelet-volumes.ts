import { type CsiVolume, uniqueName } from "./csi.ts";
import type { Truth } from "./truth.ts";

const FIRST_RETRY_MS = 500;

/** What a kubelet's volume manager has mounted, and what it finds in its folders after a reboot. */
export class VolumeManager {
  /** Handles whose unmount fails, as when a process still has a file open. */
  readonly busy = new Set<string>();
  readonly #truth: Truth;
  readonly #vm: string;
  readonly #mounted = new Map<string, CsiVolume & { attachable: boolean }>();
  #folders = new Set<string>();
  /** Rebuilt from a folder while the Node's `volumesAttached` lacked them. */
  #notAttachable = new Set<string>();
  #wanted = new Set<string>();
  #startedAt = 0;
  #unstagedAt = Infinity;

  constructor(truth: Truth, vm: string) {
    this.#truth = truth;
    this.#vm = vm;
  }

  powerOff(): void {
    this.#folders = new Set([...this.#folders, ...this.#mounted.keys(), ...this.#notAttachable]);
    this.#mounted.clear();
    this.#notAttachable.clear();
  }

  reconstruct(volumesAttached: { name: string }[] = []): void {
    this.#notAttachable = this.#folders.difference(new Set(volumesAttached.map(({ name }) => name)));
    this.#folders.clear();
    this.#startedAt = performance.now();
    this.#unstagedAt = Infinity;
  }

  /** Old volumes are unstaged at the first try after this, and the pause between tries doubles. */
  pluginRegistered(): void {
    const tries = Math.ceil(Math.log2((performance.now() - this.#startedAt) / FIRST_RETRY_MS + 1));
    this.#unstagedAt = Math.min(this.#unstagedAt, this.#startedAt + FIRST_RETRY_MS * (2 ** tries - 1));
  }

  /** Unmounts all else. An old volume that is wanted again is not unstaged, so it keeps its mark. */
  keep(wanted: CsiVolume[]): void {
    const names = new Set(wanted.map(uniqueName));
    const unstaged = performance.now() >= this.#unstagedAt;
    if (unstaged) this.#notAttachable = this.#notAttachable.intersection(this.#wanted);
    this.#wanted = names;
    for (const [name, { handle }] of this.#mounted) {
      if (names.has(name) || this.busy.has(handle)) continue;
      this.#mounted.delete(name);
      this.#truth.unmount(this.#vm, handle);
    }
  }

  isMounted(volume: CsiVolume): boolean {
    return this.#mounted.has(uniqueName(volume));
  }

  mount(volume: CsiVolume): void {
    const name = uniqueName(volume);
    this.#mounted.set(name, { ...volume, attachable: !this.#notAttachable.delete(name) });
    this.#truth.mount(this.#vm, volume.handle);
  }

  /** A volume is in use from the moment that a pod wants it, and until its unmount only if it is attachable. */
  inUse(wanted: CsiVolume[]): string[] {
    const mounted = [...this.#mounted.values()].filter(({ attachable }) => attachable);
    return [...new Set([...wanted, ...mounted].map(uniqueName))].toSorted();
  }
}
