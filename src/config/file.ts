import * as z from "zod";
import { ConfigError } from "../support/errors.ts";
import { assertConfigSize, readYaml } from "../support/yaml.ts";
import { problemsOfBlanks } from "./empty.ts";
import { API_VERSION, type Config, configOf, fileSchema } from "./schema.ts";
import { pathText, type Problem, type Shape, Tidier } from "./normalize.ts";

const MOST_PROBLEMS = 10;
const START = `Start it with "apiVersion: ${API_VERSION}" and "kind: Config"`;

/** Every error names the file, the line, the key and the remedy. */
export function parseConfig(text: string, origin: string): Config {
  function fail(problems: Problem[]): never {
    const lines = problems
      .toSorted((a, b) => a.line - b.line)
      .slice(0, MOST_PROBLEMS)
      .map(({ path, line, message }) => {
        const place = [`${origin}, line ${line}`, pathText(path)].filter(Boolean);
        return `${place.join(": ")}: ${message.replace(/(?<![.?])$/, ".")}`;
      });
    throw new ConfigError(lines.join("\n"));
  }

  assertConfigSize(text, origin);
  // It holds no password, so a no-break space is a mistake wherever it stands.
  const root = readYaml(text.replaceAll("\u00a0", " "), origin);
  if (root?.kind !== "map") throw new ConfigError(`${origin} holds no configuration. ${START}.`);
  if (root.entries.some(({ key }) => key === "clusters")) {
    throw new ConfigError(`${origin} is a kubeconfig. Pass it with --kubeconfig.`);
  }

  const shape = z.toJSONSchema(fileSchema, { io: "input", unrepresentable: "any" }) as Shape;
  const tidier = new Tidier(root, shape);
  const problems = [...tidier.problems, ...problemsOfBlanks(tidier.blanks)];
  if (problems.length > 0) fail(problems);
  const result = fileSchema.safeParse(tidier.value, {
    error: ({ code, input }) => (code === "too_small" && input === "" ? "it is empty. Give a value" : undefined),
  });
  if (result.success) return configOf(result.data);
  return fail(result.error.issues.map(({ path, message }) => ({ path, message, line: tidier.lineOf(path) })));
}
