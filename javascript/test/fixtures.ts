import { readFileSync } from "node:fs";
import type { Sketch } from "strokewise";
import { ROOT } from "../scripts/python.ts";

export const TRIANGLE = [
  [
    [0, 90],
    [50, 0],
    [100, 90],
    [0, 90],
  ],
];

/** Returns the drawings of `examples/NAME.ndjson`, which is in Quick, Draw!'s format. */
export function readExamples(name: string): Sketch[] {
  const lines = readFileSync(`${ROOT}/examples/${name}.ndjson`, "utf8").trim().split("\n");
  return lines.map((line) =>
    JSON.parse(line).drawing.map(([xs, ys]: number[][]) => xs.map((x, i) => [x, ys[i]])),
  );
}
