/** Stands in for virt-api's subresources: pkg/virt-api/rest/volumes.go and lifecycle.go. */
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { isKubeError } from "../../../src/kube/errors.ts";
import { createAuthority } from "../certs.ts";
import { applyRequest, claimOf, isFinal, isHotplug, isTrue, runStrategyOf } from "./objects.ts";
import type { World } from "./world.ts";

export class ApiError extends Error {
  readonly code: number;
  readonly objectName: string | undefined;

  constructor(code: number, message: string, objectName?: string) {
    super(message);
    this.code = code;
    this.objectName = objectName;
  }
}

export const NOT_ACCEPTABLE = "406: Not Acceptable\n\nAvailable representations: ";
const REASONS: Record<number, string> = {
  400: "BadRequest",
  404: "NotFound",
  409: "Conflict",
  422: "Invalid",
  500: "InternalError",
};

const conflict = (name: string, cause: string) =>
  new ApiError(409, `Operation cannot be fulfilled on virtualmachine.kubevirt.io "${name}": ${cause}`, name);

export class VirtApi {
  readonly #world: World;
  readonly #turns = new Map<string, Promise<unknown>>();

  constructor(world: World) {
    this.#world = world;
  }

  volumeOnVm(name: string, request: any, dryRun = false): Promise<void> {
    const { vms, vmis, variants } = this.#world;
    return this.#inTurn(name, async () => {
      const vm = await this.#fetch("vms", name);
      verify(name, vm.spec.template.spec, request);
      if (variants.get(name)?.hotplug !== "legacy") {
        return dryRun || vms.update(vm, (copy) => applyRequest(copy.spec.template.spec, request));
      }
      const volume = volumeOf(request);
      const pending = vm.status?.volumeRequests ?? [];
      const earlier = pending.find((each: any) => volumeOf(each) === volume);
      if (earlier?.removeVolumeOptions) {
        throw conflict(
          name,
          `a remove volume request for volume [${volume}] already exists and is still being processed`,
        );
      }
      if (earlier && request.addVolumeOptions)
        throw conflict(name, `add volume request for volume [${volume}] already exists`);
      if (isMigrating(vmis.get(name)) && isTrue(vmis.get(name), "Ready")) {
        throw new ApiError(422, "Cannot handle volume requests while VMI migration is in progress");
      }
      const volumeRequests = [...pending.filter((each: any) => each !== earlier), request];
      return dryRun || vms.update(vm, (copy) => (copy.status = { ...copy.status, volumeRequests }), "status");
    });
  }

  volumeOnVmi(name: string, request: any, dryRun = false): Promise<void> {
    return this.#inTurn(name, async () => {
      const vmi = await this.#fetch("vmis", name);
      if (vmi.metadata.ownerReferences && this.#world.variants.get(name)?.hotplug !== "legacy") {
        throw new ApiError(400, `VMI ${vmi.metadata.namespace}/${name} is owned by a VM`);
      }
      if (vmi.status?.phase !== "Running") throw conflict(name, "VMI is not running");
      verify(name, vmi.spec, request);
      return dryRun || this.#world.vmis.update(vmi, (copy) => applyRequest(copy.spec, request));
    });
  }

  stop(name: string, gracePeriod?: number, dryRun = false): Promise<void> {
    const { vms, vmis } = this.#world;
    return this.#inTurn(name, async () => {
      const vm = await this.#fetch("vms", name);
      const vmi = await vmis.read(name);
      const live = vmi && !isFinal(vmi);
      if (live && gracePeriod !== undefined && !dryRun)
        await vmis.patch(name, { spec: { terminationGracePeriodSeconds: gracePeriod } });
      const strategy = runStrategyOf(vm);
      if (strategy === "Always" || strategy === "Once") return dryRun || vms.patch(name, runningPatch(vm, false));
      if (!live) throw conflict(name, "VM is not running");
      if (strategy === "Halted" && !(gracePeriod! < vmi.spec.terminationGracePeriodSeconds)) {
        throw conflict(name, "Halted only supports manual stop requests with a shorter graceperiod");
      }
      return this.#requestState(vm, [{ action: "Stop", uid: vmi.metadata.uid }], dryRun);
    });
  }

  restart(name: string, dryRun = false): Promise<void> {
    return this.#inTurn(name, async () => {
      const vm = await this.#fetch("vms", name);
      const strategy = runStrategyOf(vm);
      if (strategy === "Halted" || strategy === "Once")
        throw conflict(name, `${strategy} does not support manual restart requests`);
      const vmi = await this.#world.vmis.read(name);
      if (!vmi) throw conflict(name, "VM is not running: Halted");
      return this.#requestState(vm, [{ action: "Stop", uid: vmi.metadata.uid }, { action: "Start" }], dryRun);
    });
  }

  start(name: string, dryRun = false): Promise<void> {
    return this.#inTurn(name, async () => {
      const vm = await this.#fetch("vms", name);
      const vmi = await this.#world.vmis.read(name);
      if (vmi?.status?.phase && !isFinal(vmi)) throw conflict(name, "VM is already running");
      const strategy = runStrategyOf(vm);
      if (strategy === "Halted") return dryRun || this.#world.vms.patch(name, runningPatch(vm, true));
      if (strategy === "Always" || strategy === "Once")
        throw conflict(name, `${strategy} does not support manual start requests`);
      if (strategy === "RerunOnFailure" && vmi?.status?.phase === "Failed") {
        throw conflict(name, "RerunOnFailure does not support starting VM from failed state");
      }
      const stop = vmi && isFinal(vmi) ? [{ action: "Stop", uid: vmi.metadata.uid }] : [];
      return this.#requestState(vm, [...stop, { action: "Start" }], dryRun);
    });
  }

  /** Serves the API group on loopback. The real API server stands before it, and does authentication and RBAC. */
  async serve(): Promise<{ port: number; close(): void }> {
    const { certPem: cert, keyPem: key } = await (await createAuthority("virt-api")).issue();
    // Node would close an idle connection after 5 s, and a request that the API server was just sending would get 503.
    const server = createServer({ cert, key, keepAliveTimeout: 0 }, async (request, response) => {
      const reply = (code: number, body?: object) =>
        response.writeHead(code, { "content-type": "application/json" }).end(body && JSON.stringify(body));
      const path = request.url!.split("?")[0]!;
      if (path === "/apis/subresources.kubevirt.io/v1") {
        return reply(200, {
          kind: "APIResourceList",
          apiVersion: "v1",
          groupVersion: "subresources.kubevirt.io/v1",
          resources: [],
        });
      }
      try {
        const [namespace, kind, name = "", action] = path.split("/").slice(5);
        if (request.method !== "PUT" || namespace !== this.#world.namespaceOf(name))
          throw new ApiError(404, "not found");
        // The routes name no type that they produce, so go-restful matches only a client that takes any.
        const accepted = (request.headers.accept || "*/*").split(",").map((type) => type.split(";")[0]!.trim());
        if (!accepted.includes("*/*")) return response.writeHead(406).end(NOT_ACCEPTABLE);
        await this.#route(`${kind}/${action}`, name, JSON.parse((await text(request)) || "{}"));
        return reply(202);
      } catch (error) {
        const { code, message, objectName } = error instanceof ApiError ? error : new ApiError(500, String(error));
        return reply(code, {
          kind: "Status",
          apiVersion: "v1",
          status: "Failure",
          code,
          reason: REASONS[code],
          message,
          details: { name: objectName },
        });
      }
    });
    await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
    return { port: (server.address() as AddressInfo).port, close: () => server.close().closeAllConnections() };
  }

  #route(call: string, name: string, body: any): Promise<void> {
    // Only the body counts: with `?dryRun=All` the call is carried out.
    const dryRun = body.dryRun?.[0] === "All";
    if (call === "virtualmachines/stop") return this.stop(name, body.gracePeriod, dryRun);
    if (call === "virtualmachines/start") return this.start(name, dryRun);
    if (call === "virtualmachines/restart") return this.restart(name, dryRun);
    if (!body.name) throw new ApiError(400, "RemoveVolumeOptions requires name to be set");
    if (call === "virtualmachines/removevolume") return this.volumeOnVm(name, { removeVolumeOptions: body }, dryRun);
    if (call === "virtualmachineinstances/removevolume")
      return this.volumeOnVmi(name, { removeVolumeOptions: body }, dryRun);
    throw new ApiError(404, "not found");
  }

  #requestState(vm: any, changes: { action: string; uid?: string }[], dryRun: boolean) {
    const pending = vm.status?.stateChangeRequests ?? [];
    // A lone stop overrides whatever is pending.
    if (pending.length > 0 && !(changes.length === 1 && changes[0]!.action === "Stop")) {
      throw new ApiError(500, "unable to complete request: stop/start already underway");
    }
    if (dryRun) return undefined;
    return this.#world.vms.update(
      vm,
      (copy) => (copy.status = { ...copy.status, stateChangeRequests: changes }),
      "status",
    );
  }

  async #fetch(kind: "vms" | "vmis", name: string): Promise<any> {
    const object = await this.#world[kind].read(name);
    if (object) return object;
    throw new ApiError(404, `virtualmachine${kind === "vms" ? "" : "instance"}.kubevirt.io "${name}" not found`, name);
  }

  /** The real patches test only the fields that they change, so another writer's unrelated change doesn't fail them. */
  async #inTurn(name: string, work: () => Promise<unknown>): Promise<void> {
    const attempt = (): Promise<unknown> =>
      work().catch((error) => (isKubeError(error, "conflict") ? attempt() : Promise.reject(error)));
    const turn = (this.#turns.get(name) ?? Promise.resolve()).then(attempt, attempt);
    this.#turns.set(name, turn);
    await turn;
  }
}

export const volumeOf = (request: any): string => (request.addVolumeOptions ?? request.removeVolumeOptions).name;
export const isMigrating = (vmi: any): boolean =>
  Boolean(vmi?.status?.migrationState?.startTimestamp && !vmi.status.migrationState.endTimestamp);

function runningPatch(vm: any, running: boolean): object {
  return { spec: vm.spec.runStrategy ? { runStrategy: running ? "Always" : "Halted" } : { running } };
}

function verify(vm: string, spec: any, request: any): void {
  const name = volumeOf(request);
  const volume = spec.volumes.find((each: any) => each.name === name || claimOf(each) === name);
  if (request.addVolumeOptions) {
    if (volume) throw conflict(vm, `Unable to add volume [${name}] because volume with that name already exists`);
  } else if (!volume || !isHotplug(volume)) {
    throw conflict(
      vm,
      `Unable to remove volume [${name}] because it ${volume ? "is not hotpluggable" : "does not exist"}`,
    );
  }
}
