/** A provider, made as the product makes it, before a lab infrastructure with no workload cluster. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "vitest";
import { createSources } from "../../src/config/sources.ts";
import { DEFAULT_LIMITS } from "../../src/kube/client.ts";
import type {
  DetachResult,
  Inquiry,
  Inspection,
  Provider,
  ProviderType,
  VmRef,
  VmState,
  Volume,
  WriteResult,
} from "../../src/provider/interface.ts";
import { systemClock } from "../../src/support/clock.ts";
import { StaleError } from "../../src/support/errors.ts";
import { silentLog } from "../../src/support/log.ts";
import type { Detour, InfraOptions, LabInfra, LabVm } from "../lab/infra.ts";
import { FaultProxy } from "../lab/proxy.ts";
import { Truth } from "../lab/truth.ts";
import { eventually } from "../lab/wait.ts";

export interface ProviderOptions {
  via?: Detour;
  readOnly?: boolean;
  config?: Record<string, unknown>;
}

export const guard = () => {};
export const identifiersOf = ({ name, providerId, systemUuid, csiNodeId, nodeAnnotations = {} }: LabVm) => ({
  nodeName: name,
  providerId,
  systemUuid,
  csiNodeIds: [csiNodeId],
  annotations: nodeAnnotations,
});

/** A workload cluster that holds nothing. */
const EMPTY_CLUSTER: any = { get: async () => undefined, list: async () => [], listPages: async () => "1" };

export class Bench<Infra extends LabInfra = LabInfra> {
  readonly directory = mkdtempSync(join(tmpdir(), "nodebridge-provider-"));
  readonly truth = new Truth();
  infra!: Infra;
  #type!: ProviderType<any>;
  readonly #cleanups: (() => unknown)[] = [];

  static async start<Infra extends LabInfra>(
    type: ProviderType<any>,
    start: (options: InfraOptions) => Promise<Infra>,
  ) {
    const bench = new Bench<Infra>();
    bench.#type = type;
    bench.infra = await start({ physics: bench.truth, directory: bench.directory });
    return bench;
  }

  async provider({ via, readOnly, config }: ProviderOptions = {}): Promise<Provider> {
    const entry = { ...(await this.infra.providerConfig({ via, readOnly })), absenceGrace: "1s", ...config };
    const provider = await this.#type.create(this.#type.schema.parse(entry), {
      clock: systemClock,
      log: silentLog,
      sources: createSources(EMPTY_CLUSTER, this.directory),
      workload: EMPTY_CLUSTER,
      limits: DEFAULT_LIMITS,
      deadlineMs: 30_000,
      onCall() {},
    });
    this.#cleanups.unshift(() => provider.close());
    return provider;
  }

  async proxy(): Promise<FaultProxy> {
    const proxy = await FaultProxy.start(this.infra.upstream);
    this.#cleanups.push(() => proxy.stop());
    return proxy;
  }

  /** A running VM with disks, and a provider of its own that is watching it. */
  async subject(name: string, options: ProviderOptions & { disks?: number; host?: string; infra?: LabInfra } = {}) {
    const { disks = 1, host, infra = this.infra } = options;
    const vm = await infra.createVm(name, { host });
    const volumes: Volume[] = [];
    for (let index = 0; index < disks; index++) {
      const { handle, volumeAttributes } = await infra.createDisk(`${name}-disk-${index}`);
      await infra.publish(handle, vm.csiNodeId);
      volumes.push({ driver: infra.driver, handle, serial: volumeAttributes?.["serial"] });
    }
    const subject = new Subject(infra, vm, volumes, await this.provider(options));
    await subject.provider.watch((id) => subject.changes.push(id));
    // On a busy machine a read may time out, and the loop would ask again too.
    subject.ref = await eventually(async () => {
      const found = await subject.provider.identify(identifiersOf(vm), true);
      if (found.kind !== "matched") throw new Error(`${name} was not matched: ${JSON.stringify(found)}`);
      return found.vm;
    });
    await subject.until("running", { fresh: false });
    return subject;
  }

  /** Gives the hidden truth's complaints. */
  async stop(): Promise<string[]> {
    for (const cleanup of this.#cleanups) await cleanup();
    await this.infra.stop();
    rmSync(this.directory, { recursive: true, force: true });
    return this.truth.take();
  }
}

/** One VM, asked about as the loop asks: each inspection gets the memory of the one before. */
export class Subject {
  readonly vm: LabVm;
  readonly volumes: Volume[];
  readonly changes: (string | undefined)[] = [];
  provider: Provider;
  ref!: VmRef;
  readonly #infra: LabInfra;
  #memory: string | undefined;

  constructor(infra: LabInfra, vm: LabVm, volumes: Volume[], provider: Provider) {
    this.#infra = infra;
    this.vm = vm;
    this.volumes = volumes;
    this.provider = provider;
  }

  async inspect(inquiry: Partial<Inquiry> = {}): Promise<Inspection> {
    const asked = { fresh: true, memory: this.#memory, volumes: this.volumes, nodeExists: true, ...inquiry };
    const inspection = await this.provider.inspect(this.ref, asked);
    this.#memory = inspection.memory;
    return inspection;
  }

  until(state: VmState, inquiry?: Partial<Inquiry>): Promise<Inspection> {
    return eventually(async () => {
      const inspection = await this.inspect(inquiry);
      expect(inspection.state, inspection.message).toBe(state);
      return inspection;
    });
  }

  untilFree(): Promise<void> {
    return eventually(async () => expect(this.held(await this.inspect())).toEqual([]));
  }

  /** The disks of the inspection that are this VM's volumes. */
  held({ disks }: Inspection) {
    return disks!.filter(({ handles }) => this.volumes.some(({ handle }) => handles.includes(handle)));
  }

  detach(proof: Inspection) {
    return this.provider.detach(this.ref, this.held(proof), { proof, guard });
  }

  /** As the loop does: a write that the infrastructure's own controllers have outrun is decided anew. */
  async detachOnceStopped(): Promise<DetachResult> {
    const again = (error: unknown) => (error instanceof StaleError ? this.detachOnceStopped() : Promise.reject(error));
    return this.detach(await this.until("stopped")).catch(again);
  }

  async powerOnOnceStopped(): Promise<WriteResult> {
    const again = (error: unknown) => (error instanceof StaleError ? this.powerOnOnceStopped() : Promise.reject(error));
    return this.provider.powerOn(this.ref, { proof: await this.until("stopped"), guard }).catch(again);
  }

  /** As the loop does: it asks again for each disk that is held and not blocked. It has backed off from `kept`. */
  detachUntilFree(kept: string[] = []): Promise<void> {
    return eventually(async () => {
      const proof = await this.until("stopped");
      const held = this.held(proof).filter(({ id }) => !kept.includes(id));
      const due = held.filter(({ blocked }) => !blocked);
      if (due.length > 0) await this.provider.detach(this.ref, due, { proof, guard });
      expect(held).toEqual([]);
    });
  }

  async writes(): Promise<string[]> {
    return (await this.#infra.bridgeWrites()).filter(({ vm }) => vm === this.vm.name).map(({ action }) => action);
  }
}
