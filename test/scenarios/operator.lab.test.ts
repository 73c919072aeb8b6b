/** The operator's side of an installed bridge. The parts share one lab, as each lab costs a control plane. */
import { useLab } from "../lab/index.ts";
import { apiScenarios } from "./operator/api.ts";
import { commandScenarios } from "./operator/commands.ts";
import { vsphereFenceScenarios } from "./operator/fence-host.ts";
import { fencingScenarios } from "./operator/fencing.ts";
import { incidentScenarios } from "./operator/incident.ts";
import { recordScenarios } from "./operator/record.ts";
import { trustScenarios } from "./operator/trust.ts";
import { turnScenarios } from "./operator/turns.ts";

const { scenario } = useLab();

commandScenarios(scenario);
apiScenarios(scenario);
trustScenarios(scenario);
fencingScenarios(scenario);
vsphereFenceScenarios(scenario);
incidentScenarios(scenario);
turnScenarios(scenario);
recordScenarios(scenario);
