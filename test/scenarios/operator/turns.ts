/** Commands that do the work themselves, since no controller runs. */
import { expect } from "vitest";
import { eventually } from "../../lab/index.ts";
import { hang } from "../steps.ts";
import { exits, type Scenario } from "./tools.ts";

export function turnScenarios(scenario: Scenario): void {
  scenario(
    "G9 three commands take turns, and one that is interrupted after its power-off says that the VM is off",
    async (scene) => {
      const api = await scene.proxy(scene.lab.plane);
      const [bridge, nodes] = await Promise.all([scene.installBridge({ apiVia: api }), scene.addNodes(3)]);
      const [held, ...others] = await Promise.all(
        nodes.map(async (node) => ({ node, app: await scene.run("Pod", { on: node }) })),
      );
      await Promise.all(nodes.map((node) => hang(node)));
      const recover = ({ name }: { name: string }) =>
        bridge.spawn(["recover", name, "--power-off", "--yes", "--timeout", "4m"]);

      // The first takes the Lease, and can't finish.
      const mend = api.fail(500, new RegExp(`^DELETE .*/pods/${held!.app.name}`));
      const first = recover(held!.node);
      await eventually(() => first.stderr.includes("failed"));
      for (const { text } of await Promise.all(others.map(({ node }) => exits(0, recover(node))))) {
        expect(text).toMatch(/^VM: .* It was powered off, and (has been started again|a start has been sent)\.$/m);
      }
      for (const { node } of others) expect(await node.disks()).toEqual([]);

      const { text } = await exits(1, first.kill("SIGINT"));
      expect(text).toMatch(
        /^VM: +\S+ is stopped\. It was powered off .* It stays off until you start it, or run this/m,
      );
      mend();
      await exits(0, recover(held!.node));
      expect(held!.node.record?.fence?.restartedAt).toBeDefined();
    },
    { only: "vsphere" },
  );
}
