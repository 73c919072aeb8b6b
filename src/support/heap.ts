import { setFlagsFromString } from "node:v8";

/**
 * V8 is tuned for throughput, and would hold several times what our caches need. It reads these settings as it goes, so
 * unlike the size limits they work from within, however the process was started.
 */
export function keepHeapSmall(): void {
  // Nearly all that we allocate is parsed JSON, which is garbage at once, so a large nursery gains nothing.
  setFlagsFromString("--semi-space-growth-factor=1");
  setFlagsFromString("--heap-growing-percent=30");
  // The top compiler's threads keep over 10 MiB of scratch memory, and we mostly wait or run native code.
  setFlagsFromString("--no-turbofan");
}
