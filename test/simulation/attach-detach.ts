/** The attach/detach controller. */
import { hasTaint, OUT_OF_SERVICE, type Volume } from "./truth.ts";
import type { Universe } from "./universe.ts";

const FORCE_DETACH_AFTER_MS = 360_000;
const VERIFY_PERIOD_MS = 60_000;

interface Belief {
  volume: Volume;
  node: string;
  since: number;
  /** Otherwise uncertain, which holds back no attach elsewhere. */
  attached: boolean;
  detaching: boolean;
  /** From the Node's `volumesInUse`, and frozen once the Node is gone. */
  inUse: boolean;
  unwantedSince?: number;
}

export class AttachDetach {
  readonly poke: () => void;
  readonly #universe: Universe;
  /** By the attachment's name. */
  readonly #beliefs = new Map<string, Belief>();
  /** By the Node's UID. It writes a list only when its own has changed. */
  readonly #reported = new Map<string, string>();

  constructor(universe: Universe) {
    this.#universe = universe;
    this.poke = universe.kernel.loop(
      () => universe.dice.between(20, 600),
      () => this.#reconcile(),
    );
    universe.api.nodes.listeners.add(({ metadata, status }) => {
      for (const belief of this.#beliefs.values()) {
        if (belief.node !== metadata.name) continue;
        belief.inUse = status.volumesInUse?.some((entry) => entry.endsWith(`^${belief.volume.spelt}`)) ?? false;
      }
    });
  }

  #reconcile() {
    const { api, volumes } = this.#universe;
    if (!api.server.up) return;
    for (const [name, belief] of this.#beliefs) {
      const wanted = api.pods.get(belief.volume.name)?.spec.nodeName === belief.node;
      if (wanted && !belief.detaching) this.#keep(name, belief);
      else this.#detach(name, belief);
    }
    for (const volume of volumes) {
      const node = api.pods.get(volume.name)?.spec.nodeName;
      if (!node || !api.nodes.get(node)) continue;
      const name = this.#universe.attachmentName(volume, node);
      const blocked = this.#beliefs.values().some((each) => each.volume === volume && each.attached);
      if (blocked || this.#beliefs.has(name)) continue;
      const belief = { volume, node, since: this.#universe.kernel.now, attached: false, detaching: false, inUse: true };
      this.#beliefs.set(name, belief);
      this.#keep(name, belief);
    }
    for (const { metadata } of api.nodes.all()) this.#report(metadata);
  }

  #report({ name, uid }) {
    const { api } = this.#universe;
    const names = [...this.#beliefs.values()]
      .filter(({ node, attached, detaching }) => node === name && attached && !detaching)
      .map(({ volume }) => `kubernetes.io/csi/${volume.driver}^${volume.spelt}`);
    if ((this.#reported.get(uid) ?? "") === String(names)) return;
    this.#reported.set(uid, String(names));
    api.patch(api.nodes, name, { status: { volumesAttached: names.map((each) => ({ name: each })) } });
  }

  #keep(name: string, belief: Belief) {
    const { api } = this.#universe;
    const { volume, node } = belief;
    const attachment = api.volumeattachments.get(name);
    belief.unwantedSince = undefined;
    if (attachment) belief.attached ||= attachment.status.attached && !attachment.metadata.deletionTimestamp;
    else if (!belief.attached) {
      this.#universe.note(`attachment of ${volume.name} to ${node} is created`);
      const spec = { attacher: volume.driver, nodeName: node, source: { persistentVolumeName: volume.name } };
      api.create(api.volumeattachments, { metadata: { name }, spec, status: { attached: false } });
    } else this.#verifyLater(name, belief);
  }

  /** It notices that someone has removed an attachment only at its periodic check. */
  #verifyLater(name: string, belief: Belief) {
    const { kernel, dice } = this.#universe;
    kernel.once(`verify ${name} ${belief.since}`, dice.between(0, VERIFY_PERIOD_MS), () => {
      if (this.#beliefs.get(name) !== belief || this.#universe.api.volumeattachments.get(name)) return;
      this.#beliefs.delete(name);
      this.poke();
    });
  }

  #detach(name: string, belief: Belief) {
    const { api, kernel, checks } = this.#universe;
    const attachment = api.volumeattachments.get(name);
    if (belief.volume.forgottenOn === belief.node) {
      belief.volume.forgottenOn = undefined;
      // The present guest unmounts it, but an earlier one on a cut-off host never hears of the pod's end.
      const earlier = this.#universe.machinesNamed(belief.node).flatMap(({ guests }) => guests.slice(0, -1));
      belief.volume.abused ||= earlier.some(({ mounts }) => mounts.has(belief.volume.handle));
      return void this.#beliefs.delete(name);
    }
    if (!belief.detaching) {
      if (belief.unwantedSince === undefined) kernel.after(FORCE_DETACH_AFTER_MS, this.poke);
      belief.unwantedSince ??= kernel.now;
      const overdue = kernel.now - belief.unwantedSince >= FORCE_DETACH_AFTER_MS;
      if (belief.inUse && !overdue && !hasTaint(api.nodes.get(belief.node), OUT_OF_SERVICE)) {
        return attachment ? undefined : this.#verifyLater(name, belief);
      }
      belief.detaching = true;
      checks.forcedByKubernetes(belief.volume, belief.node);
      if (attachment) this.#universe.note(`attachment of ${belief.volume.name} to ${belief.node} is deleted`);
      api.delete(api.volumeattachments, name);
    }
    if (!api.volumeattachments.get(name)) this.#beliefs.delete(name);
    else if (attachment.status.detachError) belief.attached = false;
  }
}
