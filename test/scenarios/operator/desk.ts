/** An operator's machine: a kubeconfig with one of the shipped roles, no provider credentials, and a real terminal. */
import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { expect } from "vitest";
import { parseAllDocuments, stringify } from "yaml";
import { bundlePath } from "../../lab/bundle.ts";
import { type Bridge, eventually, nodebridge, type Scene } from "../../lab/index.ts";
import { Child, REPO, run } from "../../lab/process.ts";
import { account } from "./tools.ts";

export const COLUMNS = 80;

export async function deskOf(scene: Scene, bridge: Bridge, role: "inspect" | "operate") {
  const who = await account(scene);
  const { plane, directory } = scene.lab;
  const roles = parseAllDocuments(readFileSync(join(REPO, "deploy/manifests/user-roles.yaml"), "utf8"));
  const { rules } = roles.map((each) => each.toJS()).find(({ metadata }) => metadata.name === `nodebridge-${role}`);
  const clusterRoles = { apiVersion: "rbac.authorization.k8s.io/v1", plural: "clusterroles" };
  await plane.admin.patch(clusterRoles, { name: who.serviceAccount }, { rules });

  const home = mkdtempSync(join(directory, "desk-"));
  const launcher = `#!/bin/sh\nexec "${process.execPath}" "${bundlePath()}" "$@"\n`;
  writeFileSync(join(home, "nodebridge"), launcher, { mode: 0o755 });
  // The lab has many installations, and `status` names no node by which to find this one.
  const leaderElection = { namespace: "kube-system", name: bridge.lease };
  writeFileSync(
    join(home, "c.yaml"),
    stringify({ apiVersion: "nodebridge.io/v1alpha1", kind: "Config", leaderElection }),
  );
  const env = { KUBECONFIG: await plane.kubeconfigFor(who) };
  const shellEnv = {
    ...env,
    PATH: [home, process.env["PATH"]].join(delimiter),
    HOME: home,
    SHELL: "/bin/sh",
    TERM: "xterm",
  };
  const transcript: string[] = [];

  /** Runs a shell command in a pseudo-terminal, answers `y` if it asks, and gives what is left on the screen. */
  async function type(status: number, command: string): Promise<string> {
    const keyboard = join(mkdtempSync(join(home, "tty-")), "keys");
    await run("mkfifo", [keyboard]);
    const inside = `stty cols ${COLUMNS} rows 50; ${command}`;
    // Under a shell of its own: script never ends if it inherits a child, such as the one that ties it to us.
    const child = new Child("sh", ["-c", 'script -qec "$1" /dev/null <>"$2"; exit $?', "sh", inside, keyboard], {
      env: shellEnv,
      cwd: home,
    });
    scene.defer(() => child.running && process.kill(-child.process.pid!, "SIGKILL"));
    await eventually(() => !child.running || child.stdout.includes("[y/N]"), { what: `${command} to ask or end` });
    if (child.running) writeFileSync(keyboard, "y\n");
    const { code, stdout, stderr } = await child.exited;
    const lines = stdout.split("\r\n").map((line) => stripVTControlCharacters(line.split("\r").at(-1)!));
    const screen = lines.join("\n");
    transcript.push(`$ ${command}\n${screen}`);
    if (process.env["LAB_TRANSCRIPTS"])
      writeFileSync(join(process.env["LAB_TRANSCRIPTS"], `${scene.name}.txt`), transcript.join("\n"));
    expect(code, stderr + screen).toBe(status);
    expect(lines.filter((line) => line.length > COLUMNS)).toEqual([]);
    return screen;
  }

  return { ...who, type, cli: (...args: string[]) => nodebridge(args, { env, cwd: home }) };
}

/** The first command below the line that has `after`, as a mouse would select it. */
export function commandBelow(screen: string, after: string): string {
  expect(screen).toContain(after);
  return /^(?:Run:)? +(nodebridge (?:.*\\\n)*.*)$/m.exec(screen.slice(screen.indexOf(after)))![1]!;
}

/** Without the breaks that wrapping made. */
export const flowed = (screen: string): string => screen.replaceAll(/( \\)?\s+/g, " ");
