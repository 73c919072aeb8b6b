/** What a test file needs of the lab. `docs/testing.md` explains it. */
import { afterAll, beforeAll, expect, test } from "vitest";
import type { LabInfra } from "./infra.ts";
import { type InfraType, Lab, type LabOptions, PROVIDERS } from "./lab.ts";
import { Pacer } from "./pacer.ts";
import type { Scene } from "./scene.ts";
import { within } from "./wait.ts";

export { DEADLINE_EXCEEDED, failWith } from "./attacher.ts";
export { type Bridge, nodebridge } from "./bridge.ts";
export * from "./cluster.ts";
export { attachmentName, finalizerOf, uniqueName } from "./csi.ts";
export { Lab } from "./lab.ts";
export type { LabNode } from "./node.ts";
export type { Scene } from "./scene.ts";
export { eventually, gate, sleep, throughout } from "./wait.ts";

/** Ours, because vitest's time-out counts the wait for a turn and says nothing of the scene. */
const LONGEST_SCENARIO_MS = 300_000;

export interface ScenarioOptions {
  /** The one provider that it applies to. The default is each of the lab's. */
  only?: InfraType;
  /** It disturbs the whole lab, so it runs with no other beside it. */
  alone?: boolean;
  /** The wait for a missed heartbeat is its subject, so kubelets keep their 40 s Leases to the end. */
  realLeases?: boolean;
}

/** One lab for this test file. Its scenarios run side by side, and fail on any complaint of the hidden truth. */
export function useLab(options: LabOptions = {}) {
  let lab: Lab | undefined;
  let pacer: Pacer | undefined;
  beforeAll(async () => {
    lab = await Lab.start({ throttled: false, ...options });
    pacer = new Pacer(lab.plane.admin);
  });
  afterAll(async () => {
    const violations = lab?.violations();
    await lab?.stop();
    expect(violations ?? []).toEqual([]);
  });

  function scenario<Infra extends LabInfra = LabInfra>(
    title: string,
    body: (scene: Scene<Infra>) => Promise<void>,
    { only, alone, realLeases }: ScenarioOptions = {},
  ): void {
    for (const type of (options.providers ?? PROVIDERS).filter((each) => each === (only ?? each))) {
      const play = async () => {
        const id = /[a-z][a-z0-9]*/.exec(title.toLowerCase())?.[0];
        const scene = await lab!.scene(lab!.infra(type) as Infra, `${id}-${type}`);
        scene.shortLeases = !realLeases;
        const failure = await within(LONGEST_SCENARIO_MS, body(scene)).then(
          () => undefined,
          (error: unknown) => ({ error, details: describe(scene) }),
        );
        if (failure) console.error(`${title} [${type}]\n${String(failure.error)}\n${failure.details}`);
        expect(await scene.end()).toEqual([]);
        if (failure) throw failure.error;
      };
      test(`${title} [${type}]`, { concurrent: !alone, timeout: 0 }, () => pacer!.run(play));
    }
  }

  return { scenario, lab: () => lab! };
}

/** What someone needs to see of a scenario that has failed. */
function describe(scene: Scene): string {
  const nodes = scene.nodes.slice(0, 4).map(({ name, taints, attachments, record }) => {
    const held = attachments
      .slice(0, 4)
      .map(({ metadata, status }) => ({ deleted: metadata.deletionTimestamp, ...status }));
    return `${name}: ${JSON.stringify({ taints, attachments: held, record }).slice(0, 3000)}`;
  });
  const writes = scene
    .writes()
    .map(({ at, verb, resource, name, code }) => `${new Date(at).toISOString()} ${verb} ${resource} ${name} ${code}`);
  const logs = [...new Set([...scene.lab.bridges, ...scene.bridges])].flatMap(({ account, output }) => {
    const own = account.serviceAccount.startsWith(`${scene.name}-`);
    return output.split("\n").filter((line) => own || line.includes(`${scene.name}-`));
  });
  return [...nodes, ...writes.slice(-20), ...logs.slice(-20).map((line) => line.slice(0, 600))].join("\n");
}
