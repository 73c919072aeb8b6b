/** The headline on real kubelets. The end-to-end test's launcher runs `kubelets-race.ts` on each provider. */
import { join } from "node:path";
import type { InfraType } from "../lab/lab.ts";
import { Child, REPO } from "../lab/process.ts";
import { faster, type Figure, median, progress, type Settings, spread } from "./figures.ts";
import { open } from "./stage.ts";

/** One death, as a line of the launcher's output. */
export interface Cut {
  provider: InfraType;
  arm: "bridge" | "notReady";
  seconds: number;
  /** The seconds of each of `PARTS`. */
  parts: number[];
}

const PARTS = [
  "until the heartbeat counts as missed",
  "then until the next pod is scheduled",
  "then until its kubelet reports the volume in use",
  "then until the commit",
];

export async function kubelets({ providers, deaths, images }: Settings): Promise<Figure[]> {
  if (process.getuid?.() !== 0) throw new Error("Real kubelets need root. Run as root, or name other sections.");
  const script = `--script=${join(import.meta.dirname, "kubelets-race.ts")}`;
  const env = { ...process.env, LAB_PROVIDERS: providers.join(), BENCH_DEATHS: String(deaths) };
  const args = [join(REPO, "test/e2e/main.ts"), script, ...(images ? [`--images=${images}`] : [])];
  const launcher = new Child(process.execPath, args, { env });
  launcher.process.stdout!.on("data", (text: string) => text.trimEnd().split("\n").forEach(progress));
  // It removes its cgroup and its folder only if it is asked to end.
  const running = { stop: () => launcher.kill("SIGTERM").then(() => {}) };
  open.add(running);
  const { code, stdout, stderr } = await launcher.exited.finally(() => open.delete(running));
  if (code !== 0) throw new Error(`The run on real kubelets failed, or lost a commit.\n${stderr}`);

  const cuts = [...stdout.matchAll(/^cut (.*)$/gm)].map(([, line]): Cut => JSON.parse(line));
  const speedUps = [...providers, undefined].map((provider) => {
    const own = cuts.filter((cut) => cut.provider === (provider ?? cut.provider));
    const [ours, theirs] = ["bridge", "notReady"].map((arm) =>
      own.flatMap((cut) => (cut.arm === arm ? cut.seconds : [])),
    );
    return faster(`${provider ?? "all deaths"}, death to the next commit`, ours, theirs, "a taint at NotReady", 4.5);
  });
  const profile = PARTS.map((what, index) => {
    const seconds = cuts.flatMap(({ arm, parts }) => (arm === "bridge" ? parts[index] : []));
    return { what, value: median(seconds), unit: "s", detail: spread(seconds) };
  });
  return [...speedUps, ...profile];
}
