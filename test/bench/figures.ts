/** What a section reports, and the arithmetic that they share. */
import { styleText } from "node:util";
import type { InfraType } from "../lab/lab.ts";

export interface Settings {
  providers: InfraType[];
  /** For each arm, on each provider. */
  deaths: number;
  /** Nodes of the lab's full-size cluster. Half of them stop together. */
  fleet: number;
  /** Cluster sizes to replay, smallest first. */
  sizes: number[];
  /** Nodes to store in a real API server, beside the replay of that size. */
  stored: number;
  restSeconds: number;
  churnMinutes: number;
  /** Prints the timeline of the bridge's first death in each arm. */
  profile: boolean;
  /** Keeps the real nodes' images, and builds none if they are there. */
  images?: string;
}

export interface Figure {
  what: string;
  value: number;
  unit: string;
  /** With neither bound, it is shown for information. */
  atMost?: number;
  atLeast?: number;
  detail?: string;
}

export function isMet({ value, atMost = Infinity, atLeast = -Infinity }: Figure): boolean {
  return value <= atMost && value >= atLeast;
}

export function lineOf(figure: Figure): string {
  const { what, value, unit, atMost, atLeast, detail } = figure;
  const bound = atMost ?? atLeast;
  const target = bound === undefined ? "" : ` (target: at ${atMost === undefined ? "least" : "most"} ${short(bound)})`;
  const verdict = isMet(figure) ? styleText("green", "met   ") : styleText("red", "MISSED");
  const text = `${what}: ${`${short(value)} ${unit}`.trim()}${target}${detail ? `; ${detail}` : ""}`;
  return `  ${bound === undefined ? "      " : verdict}  ${text}`;
}

export function short(value: number): string {
  return Number.isInteger(value) || Math.abs(value) >= 100 ? value.toFixed(0) : value.toPrecision(3);
}

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

/** Such as `8.10 s (3.40 to 12.6)`. */
export function spread(seconds: number[]): string {
  return `${short(median(seconds))} s (${short(Math.min(...seconds))} to ${short(Math.max(...seconds))})`;
}

export const against = (ours: number[], theirs: number[]) => `${spread(ours)} against ${spread(theirs)}`;

/** Our median time and a rival's, as a speed-up. */
export function faster(what: string, ours: number[], theirs: number[], rival: string, atLeast?: number): Figure {
  const value = median(theirs) / median(ours);
  return { what, value, unit: `times faster than ${rival}`, atLeast, detail: against(ours, theirs) };
}

/** The same as a cost. */
export function slower(what: string, ours: number[], theirs: number[], baseline: string, atMost?: number): Figure {
  const value = median(ours) / median(theirs);
  return { what, value, unit: `times ${baseline}`, atMost, detail: against(ours, theirs) };
}

export function progress(text: string): void {
  console.error(styleText("dim", `  … ${text}`, { stream: process.stderr }));
}
