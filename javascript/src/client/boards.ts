// Boards and shapes, and their conversion to and from the server's messages.

import { InputError } from "../errors.ts";
import type { Answer, ClassifyOptions } from "../ranking.ts";
import { encodeSketch, type Sketch } from "../sketch.ts";
import { encodeChoices } from "./codec.ts";
import type * as messages from "./messages.ts";

type Pair = [x: number, y: number];

/** A geometric shape, in the coordinates of the sketch that it was fitted to. */
export interface Shape extends Omit<messages.Shape, "points" | "outline"> {
  /** A line's ends; an arrow's tail, bends and tip; corners; or the ends of an ellipse's axes. */
  points: Pair[];
  /** The clean strokes, to draw in place of the rough ones. */
  strokes: Pair[][];
}

/** One object of a board. The `Answer` is that of its strokes alone. */
export interface BoardObject extends Answer, Pick<messages.BoardObject, "strokes" | "box"> {
  shape: Shape | null;
}

export interface BoardOptions extends Omit<ClassifyOptions, "target"> {
  /** For each stroke, the name of the object that it must belong to, or null for any. */
  groups?: readonly (string | number | null | undefined)[] | undefined;
}

export function encodeBoard(
  sketch: Sketch,
  { groups, ...options }: BoardOptions = {},
): messages.Calls["ClassifyBoard"]["request"] {
  const { xy } = encodeSketch(sketch);
  const { target, ...choices } = encodeChoices(options);
  if (target !== undefined) throw new InputError("classifyBoard has no option 'target'");
  if (groups != null && (!Array.isArray(groups) || groups.length !== sketch.length)) {
    throw new InputError(`groups must have one item for each of the ${sketch.length} strokes`);
  }
  const numberByName = new Map(Array.from(groups ?? [], (name, index) => [name, index]));
  for (const noName of [null, undefined, -1]) numberByName.delete(noName);
  return {
    // Empty strokes stay, so that the response's indices are those of `sketch`.
    sketch: { xy, strokeLengths: sketch.map((stroke) => stroke.length) },
    groups: Array.from(groups ?? [], (name) => numberByName.get(name) ?? -1),
    ...choices,
  };
}

export function decodeBoardObject(message: messages.BoardObject): BoardObject {
  const { strokes, box, answer, shape } = message;
  return { strokes, box, ...answer, shape: decodeShape(shape) };
}

export function decodeShape(message: messages.Shape | undefined): Shape | null {
  if (!message) return null;
  const { points, outline, ...geometry } = message;
  const outlinePoints = decodePoints(outline.xy);
  const strokes = outline.strokeLengths.map((length) => outlinePoints.splice(0, length));
  return { ...geometry, points: decodePoints(points), strokes };
}

function decodePoints(xy: number[]): Pair[] {
  return Array.from({ length: xy.length / 2 }, (_, index) => [xy[2 * index], xy[2 * index + 1]]);
}
