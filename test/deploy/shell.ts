/** An operator's shell in a clone, into which a page's commands are pasted. */
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { bundlePath } from "../lab/bundle.ts";
import type { ControlPlane } from "../lab/control-plane.ts";
import { Child, findTool, REPO } from "../lab/process.ts";
import { within } from "../lab/wait.ts";
import { quoted } from "./containers.ts";

const LONGEST_BLOCK_MS = 120_000;

export class Shell {
  readonly clone: string;
  readonly #home: string;
  readonly #env: NodeJS.ProcessEnv;

  constructor(directory: string, contexts: Record<string, ControlPlane>) {
    const home = (this.#home = join(directory, "home"));
    const bin = join(home, "bin");
    this.clone = join(home, "clone");
    for (const folder of [bin, join(home, ".kube")]) mkdirSync(folder, { recursive: true });
    cpSync(join(REPO, "deploy"), join(this.clone, "deploy"), { recursive: true });
    writeFileSync(join(home, ".kube/config"), kubeconfigOf(contexts), { mode: 0o600 });
    writeFileSync(join(home, "variables"), "");
    symlinkSync(join(import.meta.dirname, "kubectl.sh"), join(bin, "kubectl"));
    const program = (name: string, text: string) =>
      writeFileSync(join(bin, name), `#!/bin/sh\n${text}\n`, { mode: 0o755 });
    program("nodebridge", `exec ${quoted(process.execPath)} ${quoted(bundlePath())} "$@"`);
    // install.lab.test.ts runs npm's steps and the Dockerfile's.
    for (const name of ["npm", "docker"]) program(name, `echo ${name} "$@"`);
    this.#env = {
      PATH: bin + delimiter + process.env["PATH"],
      HOME: home,
      NO_COLOR: "1",
      REAL_KUBECTL: findTool("kubectl"),
      CONTAINERS: join(directory, "containers"),
    };
  }

  /**
   * Gives the output, and throws at the first command that fails. Variables last from one call to the next.
   * With `types`, it runs in a pseudo-terminal and that line is the answer to a question.
   */
  async run(commands: string, { exits = 0, types = "" } = {}): Promise<string> {
    const variables = quoted(join(this.#home, "variables"));
    const script = `set -aeuo pipefail; exec 2>&1; . ${variables}\n${commands}\nexport -p >${variables}`;
    const inTerminal = `echo ${quoted(types)} | script -qec ${quoted(`bash -c ${quoted(script)}`)} /dev/null`;
    const child = new Child("bash", ["-c", types ? inTerminal : script], { cwd: this.clone, env: this.#env });
    await within(LONGEST_BLOCK_MS, child.exited).catch(() => process.kill(-child.process.pid!, "SIGKILL"));
    const { code, stdout } = await child.exited;
    if (code !== exits) throw new Error(`${commands}\nexited with ${code}:\n${stdout}`);
    return stdout;
  }
}

/** A page's `sh` blocks, which can be taken only in their order. */
export class Page {
  readonly left: { heading: string; commands: string }[] = [];

  constructor(path: string) {
    let heading = "";
    for (const [, title, commands] of readFileSync(join(REPO, path), "utf8").matchAll(
      /^#+ (.*)|^ *```sh\n([^]*?)^ *```/gm,
    )) {
      if (commands) this.left.push({ heading, commands });
      else heading = title!;
    }
  }

  /** `names` replace the example values that the block gives to its variables. */
  next(heading: string, names: Record<string, string> = {}): string {
    const block = this.left.shift();
    if (block?.heading !== heading) throw new Error(`The next block is under "${block?.heading}", not "${heading}".`);
    return block.commands.replaceAll(/^(\w+)=\S+/gm, (given, name) =>
      name in names ? `${name}=${names[name]}` : given,
    );
  }
}

function kubeconfigOf(contexts: Record<string, ControlPlane>): string {
  const each = (kind: string, make: (plane: ControlPlane, name: string) => object) =>
    Object.entries(contexts).map(([name, plane]) => ({ name, [kind]: make(plane, name) }));
  return JSON.stringify({
    apiVersion: "v1",
    kind: "Config",
    clusters: each("cluster", ({ url, caPem }) => ({ server: url, "certificate-authority-data": btoa(caPem) })),
    users: each("user", ({ adminToken }) => ({ token: adminToken })),
    contexts: each("context", (_, name) => ({ cluster: name, user: name })),
  });
}
