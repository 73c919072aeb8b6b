import { buildBundle } from "./bundle.ts";
import { PROVIDERS } from "./lab.ts";
import { buildSimulator } from "./vsphere/build.ts";

/** Otherwise the first files would each compile the simulator, side by side, within their hooks' time-outs. */
export default async function setUp(): Promise<() => void> {
  // A test that needs it meets the error again.
  if (PROVIDERS.includes("vsphere")) await buildSimulator().catch(() => {});
  return buildBundle();
}
