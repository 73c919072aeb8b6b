/** Draws the headline: a bar for each arm's median, and a dot for each death. */
import { median } from "./figures.ts";
import { type Lap, providersOf, timesOf } from "./race.ts";

const NAMES = { kubevirt: "KubeVirt", vsphere: "vSphere" };
const ARMS = [
  { arm: "bridge", label: "nodebridge", bar: "#9ec5f4", dot: "#0b4f9e" },
  { arm: "notReady", label: "taint at NotReady", bar: "#d5d9de", dot: "#4b535c" },
] as const;
const [WIDTH, LEFT, RIGHT, TOP, ROW, GAP] = [800, 220, 125, 70, 32, 16];

export function chartOf(laps: Lap[]): string {
  const providers = providersOf(laps);
  const longest = Math.ceil(Math.max(...laps.map(({ fromDeath }) => fromDeath)) / 10) * 10;
  const x = (seconds: number) => Math.round((LEFT + (seconds / longest) * (WIDTH - LEFT - RIGHT)) * 10) / 10;
  const groupHeight = ARMS.length * ROW + GAP;
  const bottom = TOP + providers.length * groupHeight - GAP;
  const text = (left: number, y: number, words: string, more = "") =>
    `<text x="${left}" y="${y}" ${more}>${words}</text>`;

  const grid = Array.from({ length: longest / 10 + 1 }, (_, step) => step * 10).flatMap((seconds) => [
    `<path d="M${x(seconds)} ${TOP - 4}V${bottom + 4}" stroke="#e4e7eb"/>`,
    text(x(seconds), bottom + 20, `${seconds} s`, 'text-anchor="middle" fill="#59636e"'),
  ]);
  const rows = providers.flatMap((provider, group) => [
    text(16, TOP + group * groupHeight + ROW + 4, NAMES[provider], 'font-weight="bold"'),
    ...ARMS.flatMap(({ arm, label, bar, dot }, row) => {
      const times = timesOf(laps, arm, provider);
      const middle = TOP + group * groupHeight + (row + 0.5) * ROW;
      return [
        text(LEFT - 10, middle + 4, label, 'text-anchor="end"'),
        `<path d="M${LEFT} ${middle - 11}H${x(median(times))}v22H${LEFT}z" fill="${bar}"/>`,
        ...times.map((seconds) => `<circle cx="${x(seconds)}" cy="${middle}" r="3" fill="${dot}"/>`),
        text(x(Math.max(...times)) + 10, middle + 4, `median ${median(times).toFixed(1)} s`, 'font-weight="bold"'),
      ];
    }),
  ]);
  const title = "From a VM's death to its pod Running elsewhere";
  const size = `width="${WIDTH}" height="${bottom + 36}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} role="img" font-family="sans-serif" font-size="13" fill="#1f2328">`,
    `<title>${title}</title>`,
    `<rect ${size} fill="#fff"/>`,
    text(16, 28, title, 'font-size="16" font-weight="bold"'),
    text(
      16,
      48,
      "Bars are medians; each dot is one death. Real Kubernetes, stand-in infrastructure.",
      'fill="#59636e"',
    ),
    ...grid,
    ...rows,
    "</svg>\n",
  ].join("\n");
}
