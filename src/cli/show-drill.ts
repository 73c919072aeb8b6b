import { plural } from "../support/text.ts";
import type { FullDrill } from "./drill.ts";
import { remedyFor, showRemedy } from "./show.ts";
import { styled, type Terminal } from "./terminal.ts";

export function showDrill(terminal: Terminal, node: string, { steps, obstacles, rights }: FullDrill): void {
  const unless = obstacles.length > 0 ? ", but for the obstacles below" : "";
  const opening =
    steps.length > 0
      ? `If its VM stopped now, these steps would follow${unless}:`
      : "If it died now, no step would be taken.";
  terminal.field(styled("bold", "Drill:"), opening);
  for (const [index, { description, volumes, pods, leases }] of steps.entries()) {
    const names = (volumes ?? pods ?? leases)?.join(", ");
    terminal.field(`${" ".repeat(11)}${index + 1}.`, names ? `${description}: ${names}` : description, 14);
  }
  for (const obstacle of obstacles) {
    const { subject, message, reason } = obstacle;
    terminal.field(styled("yellow", "Obstacle:"), `${subject ? `${subject}: ` : ""}${message} (${reason})`);
    const [remedy = "", ...rules] = remedyFor(node, obstacle).split("\n");
    showRemedy(terminal, remedy);
    for (const rule of rules) terminal.line(" ".repeat(11), rule);
  }
  terminal.field(styled("bold", "Rights:"), rights);
  const found =
    obstacles.length > 0
      ? styled("yellow", `${plural(obstacles.length, "obstacle")}.`)
      : styled("green", "No obstacle was found.");
  terminal.field(styled("bold", "Result:"), found);
  terminal.line();
}
