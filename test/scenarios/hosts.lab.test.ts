/** `watch-hosts`. Each scenario has hosts, BMCs and a watcher of its own, so all run side by side. */
import { useLab } from "../lab/index.ts";
import { type KubeVirtInfra, startKubeVirt } from "../lab/kubevirt/index.ts";
import { doubtScenarios } from "./hosts/doubts.ts";
import { operatorScenarios } from "./hosts/operator.ts";
import { poweredScenarios } from "./hosts/powered.ts";
import { powerLossScenarios } from "./hosts/power-loss.ts";
import { returnScenarios } from "./hosts/returns.ts";
import { kubevirtFenceScenarios } from "./operator/fence-host.ts";

const { scenario: anyScenario } = useLab({
  providers: ["kubevirt"],
  start: { kubevirt: (options) => startKubeVirt({ ...options, realControllers: true }) },
});
const scenario = anyScenario<KubeVirtInfra>;

// First, because they wait for Kubernetes to mark hosts NotReady.
poweredScenarios(scenario);
powerLossScenarios(scenario);
kubevirtFenceScenarios(anyScenario);
returnScenarios(scenario);
doubtScenarios(scenario);
operatorScenarios(scenario);
