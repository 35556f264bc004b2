import { InputError, LimitError } from "./errors.ts";

/** `[x, y]` or `{ x, y }`, at any position and scale, with y pointing down. */
export type Point = readonly number[] | { readonly x: number; readonly y: number };
export type Stroke = readonly Point[];
export type Sketch = readonly Stroke[];

export const MAX_POINTS = 100_000;
export const MAX_STROKES = 5_000;

/** A validated sketch without empty strokes, laid out as the server's `Sketch` message. */
export interface EncodedSketch {
  /** x0, y0, x1, y1 and so on. */
  xy: number[];
  strokeLengths: number[];
}

const INVALID_SHAPE_MESSAGE = "a drawing must be a list of strokes, each a list of (x, y) numbers";

/**
 * Validates `sketch`, and returns a copy in the form that `Client.call` takes.
 *
 * @throws {InputError} It is empty, malformed, not finite or over a limit.
 */
export function encodeSketch(sketch: Sketch): EncodedSketch {
  if (!Array.isArray(sketch)) throw new InputError(INVALID_SHAPE_MESSAGE);
  const xy: number[] = [];
  const strokeLengths: number[] = [];
  for (const stroke of sketch) {
    if (!Array.isArray(stroke)) throw new InputError(INVALID_SHAPE_MESSAGE);
    if (stroke.length === 0) continue;
    checkLimit(xy.length / 2 + stroke.length, MAX_POINTS, "points");
    checkLimit(strokeLengths.push(stroke.length), MAX_STROKES, "strokes");
    for (const point of stroke) {
      const isPair = point?.length === 2;
      const x = isPair ? point[0] : point?.x;
      const y = isPair ? point[1] : point?.y;
      if (typeof x !== "number" || typeof y !== "number") {
        throw new InputError(INVALID_SHAPE_MESSAGE);
      }
      if (!Number.isFinite(x) || !Number.isFinite(y)) {
        throw new InputError("a coordinate is NaN or infinite");
      }
      xy.push(x, y);
    }
  }
  if (xy.length === 0) throw new InputError("the drawing has no points");
  return { xy, strokeLengths };
}

function checkLimit(count: number, limit: number, unit: string): void {
  if (count > limit) {
    throw new LimitError(`the drawing is over the limit of ${limit.toLocaleString("en")} ${unit}`);
  }
}
