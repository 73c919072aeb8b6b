/** Reads the recordings beside this file. README.md gives their format. */
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export interface WatchEvent {
  t: number;
  kind: "VirtualMachine" | "VirtualMachineInstance" | "Pod" | "Node";
  type: "ADDED" | "MODIFIED" | "DELETED";
  /** The whole object. Versions share what they have in common, so don't change it. */
  object: any;
}

export type Line =
  WatchEvent | { t: number; note: string } | { t: number; bridgeWrote: string } | { t: number; bridgeShowed: string };

export interface Recording {
  vm: string;
  namespace: string;
  /** The workload's disk. */
  handle: string;
  /** `running` stands for the older `spec.running: true`. */
  runStrategy: string;
  hotplug: string;
  seesHosts: boolean;
  lines: Line[];
}

export const RECORDINGS = readdirSync(import.meta.dirname)
  .filter((file) => file.endsWith(".jsonl"))
  .map((file) => file.slice(0, -".jsonl".length))
  .toSorted();

export function loadRecording(name: string): Recording {
  const text = readFileSync(join(import.meta.dirname, `${name}.jsonl`), "utf8");
  const [header, ...stored] = text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  const latest = new Map<string, object>();
  const lines = stored.map(({ name, patch, ...line }) => {
    if (!patch) return line;
    const key = `${line.kind}/${name}`;
    const object = merge(latest.get(key), patch);
    if (line.type === "DELETED") latest.delete(key);
    else latest.set(key, object);
    return { ...line, object };
  });
  return { ...header, lines };
}

export function isEvent(line: Line): line is WatchEvent {
  return "object" in line;
}

/** A JSON merge patch (RFC 7386). */
function merge(target: any, patch: any): any {
  if (typeof patch !== "object" || Array.isArray(patch)) return patch;
  const merged = { ...target };
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete merged[key];
    else merged[key] = merge(merged[key], value);
  }
  return merged;
}
