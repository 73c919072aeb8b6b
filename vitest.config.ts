import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

const LAB_TESTS = "test/**/*.lab.test.ts";
const LONGEST = /\/(simulation|(faults|operator|hosts|dead|hands-off|stuck)\.lab)\.test\./;

/**
 * Vitest starts with the largest files, but some short ones take longest. The contract suite goes last, when the
 * machine is calmest: no loop retries a late answer for it.
 */
class Sequencer extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification) =>
      Number(moduleId.endsWith("/contract.lab.test.ts")) - Number(LONGEST.test(moduleId));
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    // With maxConcurrency this bounds what runs at once. Below that bound, test/lab/pacer.ts follows the load.
    maxWorkers: Math.max(4, Math.min(availableParallelism(), 8)),
    sequence: { sequencer: Sequencer },
    projects: [
      { test: { name: "unit", include: ["test/**/*.test.ts"], exclude: [LAB_TESTS], testTimeout: 60_000 } },
      {
        test: {
          name: "lab",
          include: [LAB_TESTS],
          globalSetup: "test/lab/global-setup.ts",
          testTimeout: 480_000,
          hookTimeout: 300_000,
          maxConcurrency: 16,
          sequence: { groupOrder: 1 },
        },
      },
    ],
  },
});
