/** The guards that `npm run mutate` removes. */
import { CONFIG } from "./config.ts";
import { CONTROLLER } from "./controller.ts";
import { HOSTS } from "./hosts.ts";
import { KUBE } from "./kube.ts";
import { PROVIDERS } from "./providers.ts";

export const MUTATIONS = [...CONTROLLER, ...KUBE, ...PROVIDERS, ...CONFIG, ...HOSTS];
