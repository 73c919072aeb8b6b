/**
 * R11: each of these waits until the NodeVM shows a code, does what its remedy says, and waits until the code has gone.
 * `test/remedies/complete.test.ts` looks for their calls, so give the code as a literal.
 */
import { mkdtempSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect } from "vitest";
import { bundlePath } from "../lab/bundle.ts";
import { type Bridge, eventually, type LabNode, type Scene } from "../lab/index.ts";
import type { KubeVirtInfra } from "../lab/kubevirt/index.ts";
import { Child, type Exit, REPO } from "../lab/process.ts";
import { expectAdvice, parseCode, pickCommands, shownIn } from "../remedies/advice.ts";

type Subject = Pick<LabNode, "name" | "record" | "infra">;

interface PasteOptions {
  /** Which of the remedy's commands. The default is each, in order. */
  pick?: RegExp;
  /** The installation that `nodebridge` belongs to. */
  bridge?: Bridge;
}

/** Runs the remedy's commands as printed. */
export function pasteRemedy(scene: Scene, node: Subject, code: string, options?: PasteOptions): Promise<void> {
  return followRemedy(node, code, (remedy) => paste(scene, remedy, options));
}

/** `deed` does what the remedy says in words. */
export async function followRemedy(node: Subject, code: string, deed: (remedy: string) => unknown): Promise<void> {
  await deed((await untilShown(node, code, false)).remedy);
  await untilGone(node, code);
}

/** The remedy is to do nothing. `release` lets go of whatever the test has held still, so that the code could be seen. */
export async function letPass(node: Subject, code: string, release?: () => unknown): Promise<void> {
  await untilShown(node, code, true);
  await release?.();
  await untilGone(node, code);
}

/** For a code that only a command's answer has. `refused` is that command, with `-o json`. */
export async function pasteRefusal(
  scene: Scene,
  code: string,
  refused: Promise<Exit>,
  options?: PasteOptions,
): Promise<void> {
  const cause = JSON.parse((await refused).stdout);
  expect(cause).toMatchObject({ reason: code });
  await paste(scene, cause.remedy, options);
}

/** In a real shell, which is pointed at the infra cluster where the remedy says so. Each command must succeed. */
export async function paste(scene: Scene, remedy: string, { pick, bridge }: PasteOptions = {}): Promise<void> {
  const home = mkdtempSync(join(scene.lab.directory, "shell-"));
  if (bridge) writeFileSync(join(home, "nodebridge"), launcherOf(bridge), { mode: 0o755 });
  for (const command of pickCommands(remedy, pick)) {
    const inInfra = remedy.includes("infra cluster") && !command.startsWith("nodebridge");
    const { adminKubeconfig } = inInfra ? (scene.infra as KubeVirtInfra).plane : scene.lab.plane;
    const env = { PATH: [home, process.env["PATH"]].join(delimiter), HOME: home, KUBECONFIG: adminKubeconfig };
    const { code, stdout, stderr } = await new Child("sh", ["-c", command], { env, cwd: REPO }).exited;
    expect(code, `${command}\n${stderr}${stdout}`).toBe(0);
  }
}

/** It answers the one question that an operator would. The hidden truth judges the bridge's account, so it uses that. */
function launcherOf({ configPath, kubeconfig }: Bridge): string {
  const run = `exec "${process.execPath}" "${bundlePath()}" "$@" --config "${configPath}" --kubeconfig "${kubeconfig}"`;
  return `#!/bin/sh\n[ "$1" = recover ] && set -- "$@" --yes\n${run}\n`;
}

function untilShown(node: Subject, code: string, benign: boolean) {
  const providers = parseCode(code).sources?.filter((source) => source !== "loop") ?? [];
  if (providers.length > 0) expect(providers).toContain(node.infra.type);
  // Some causes are benign at first, and ask for a person once they have lasted.
  const shown = () => {
    const cause = shownIn(node.record, code);
    if (cause) expectAdvice(cause, { benign });
    return cause ?? false;
  };
  return eventually(shown, { what: `${node.name} to show ${code}` }) as Promise<{ remedy: string }>;
}

async function untilGone(node: Subject, code: string): Promise<void> {
  await eventually(() => expect(shownIn(node.record, code)).toBeUndefined(), { what: `${code} to end` });
}
