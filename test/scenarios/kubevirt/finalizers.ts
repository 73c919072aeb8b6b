import { eventually } from "../../lab/index.ts";
import { pasteRemedy } from "../remedies.ts";
import { expectMoved } from "../steps.ts";
import { cast, type Scenario } from "./cast.ts";

export function finalizerScenarios(scenario: Scenario): void {
  scenario("G5 a finalizer that keeps a finished instance is named, and its remedy frees the disk", async (scene) => {
    const pair = await cast(scene, { runStrategy: "Manual" });
    const { vmis } = scene.infra.world;
    await eventually(async () => {
      const { finalizers, resourceVersion } = vmis.get(pair.vm).metadata;
      await vmis.patch(pair.vm, {
        metadata: { resourceVersion, finalizers: [...finalizers, "backup.example.com/hold"] },
      });
    });

    await pair.node.kill();

    await pasteRemedy(scene, pair.node, "InstanceFinalizer");
    await expectMoved(scene, pair);
  });
}
