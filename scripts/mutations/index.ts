/** The guards that `npm run mutate` removes. */
import { CONFIG } from "./config.ts";
import { CONTROLLER } from "./controller.ts";
import { HOSTS } from "./hosts.ts";
import { KUBE } from "./kube.ts";
import { LEASES } from "./leases.ts";
import { PROVIDERS } from "./providers.ts";
import { STUCK } from "./stuck.ts";
import { TAKEOVER } from "./takeover.ts";

export const MUTATIONS = [...CONTROLLER, ...STUCK, ...LEASES, ...KUBE, ...TAKEOVER, ...PROVIDERS, ...CONFIG, ...HOSTS];
