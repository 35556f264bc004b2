// A port of sketches/normalise.py and sketches/simplify.py, which explain the constants.
// tests/javascript requires the two to give identical points.

import { type EncodedSketch, encodeSketch, type Sketch } from "./sketch.ts";

const CANVAS_SIZE = 255;
const EPSILON = 1e-4;
const DISTANCE_LEVELS = 8192;
const LEVEL_OFFSET = 1 / Math.PI;
const MAX_DEPTH = 64;
const FINE_TOLERANCE_RATIO = 0.375;
const MIN_SIMPLIFIED_FRACTION = 0.8;
const NOISE_TOLERANCE = 8;
const MAX_POINT_RATIO = 2;
const MAX_EXTRA_POINTS = 10;
const TOLERANCES = [2, 3, 4, 6, NOISE_TOLERANCE];
const MAX_NETWORK_POINTS = 1024;

/** x, y and the pen bit, which is 0 at the first point of a stroke. */
type Row = [number, number, number];

/**
 * Returns the `points` input of an ONNX export: rows of (x, y, pen), flattened.
 *
 * @throws {InputError} `sketch` is empty, malformed, not finite or over a limit.
 */
export function normalizeSketch(sketch: Sketch): Float32Array {
  return normalizeEncodedSketch(encodeSketch(sketch));
}

/** Returns what `normalizeSketch` does, for a sketch that is already validated. */
export function normalizeEncodedSketch({ xy, strokeLengths }: EncodedSketch): Float32Array {
  const canvasXy = fitToCanvas(xy);
  let strokes: Row[][] = [];
  for (const tolerance of TOLERANCES) {
    strokes = simplifyStrokes(canvasXy, strokeLengths, tolerance);
    const rows = strokes.flat();
    if (rows.length <= MAX_NETWORK_POINTS) return new Float32Array(rows.flat());
  }
  return new Float32Array(subsampleRows(keepLongestStrokes(strokes).flat()).flat());
}

/** Translates the points to the origin, and scales the longer side to `CANVAS_SIZE`. */
function fitToCanvas(xy: number[]): Float64Array {
  const minima = [Infinity, Infinity];
  const maxima = [-Infinity, -Infinity];
  for (let i = 0; i < xy.length; i++) {
    // Halved, because the difference of two finite numbers can overflow.
    minima[i % 2] = Math.min(minima[i % 2], xy[i] / 2);
    maxima[i % 2] = Math.max(maxima[i % 2], xy[i] / 2);
  }
  const extent = Math.max(maxima[0] - minima[0], maxima[1] - minima[1]) || 1;
  return new Float64Array(xy).map(
    (value, i) => ((value / 2 - minima[i % 2]) / extent) * CANVAS_SIZE,
  );
}

function simplifyStrokes(xy: Float64Array, strokeLengths: number[], tolerance: number): Row[][] {
  // For each point that the fine tolerance keeps, the largest squared tolerance that would keep it.
  const weights = new Float64Array(xy.length / 2);
  const coarseWeight = (tolerance + EPSILON) ** 2;
  let fineCount = 0;
  let coarseCount = 0;

  function splitSpan(first: number, last: number, depth: number): void {
    const [farthest, distanceSquared] = findFarthestPoint(xy, first, last);
    if (distanceSquared <= (FINE_TOLERANCE_RATIO * tolerance + EPSILON) ** 2) return;
    const split = depth < MAX_DEPTH ? farthest : (first + last) >> 1;
    weights[split] = Math.min(distanceSquared, weights[first], weights[last]);
    fineCount++;
    if (weights[split] > coarseWeight) coarseCount++;
    splitSpan(first, split, depth + 1);
    splitSpan(split, last, depth + 1);
  }

  let offset = 0;
  const spans = strokeLengths.map((length) => {
    offset += length;
    return [offset - length, offset - 1];
  });
  for (const [first, last] of spans) {
    weights[first] = weights[last] = Infinity;
    splitSpan(first, last, 0);
  }

  const isAlreadySimplified = coarseCount >= MIN_SIMPLIFIED_FRACTION * fineCount;
  const noiseWeight = (NOISE_TOLERANCE + EPSILON) ** 2;
  const countPoints = (minWeight: number) => weights.filter((weight) => weight > minWeight).length;
  const isNoisy =
    countPoints(coarseWeight) > MAX_POINT_RATIO * countPoints(noiseWeight) + MAX_EXTRA_POINTS;
  const minWeight = isNoisy ? noiseWeight : isAlreadySimplified ? 0 : coarseWeight;
  const roundCoordinate = (index: number) => Math.floor(xy[index] + (0.5 + EPSILON));
  const makeRow = (i: number, pen: number): Row => [
    roundCoordinate(2 * i),
    roundCoordinate(2 * i + 1),
    pen,
  ];
  return spans.map(([first, last]) => {
    const rows = [makeRow(first, 0)];
    for (let i = first + 1; i < last; i++) if (weights[i] > minWeight) rows.push(makeRow(i, 1));
    rows.push(makeRow(last, 1)); // so a single-point stroke gets two rows
    return rows;
  });
}

/** Returns the point farthest from the segment `first` to `last`, and its squared distance. */
function findFarthestPoint(xy: Float64Array, first: number, last: number): [number, number] {
  const x0 = xy[2 * first];
  const y0 = xy[2 * first + 1];
  const dx = xy[2 * last] - x0;
  const dy = xy[2 * last + 1] - y0;
  const lengthSquared = dx * dx + dy * dy;
  const inverseLengthSquared = lengthSquared > EPSILON * EPSILON ? 1 / lengthSquared : 0;
  let bestIndex = first;
  let maxLevel = 0;
  for (let i = first + 1; i < last; i++) {
    let x = xy[2 * i] - x0;
    let y = xy[2 * i + 1] - y0;
    const projection = Math.min(Math.max((x * dx + y * dy) * inverseLengthSquared, 0), 1);
    x -= projection * dx;
    y -= projection * dy;
    const level = Math.floor((x * x + y * y) * DISTANCE_LEVELS + LEVEL_OFFSET);
    if (level > maxLevel) {
      bestIndex = i;
      maxLevel = level;
    }
  }
  return [bestIndex, maxLevel / DISTANCE_LEVELS];
}

/** Keeps, in drawing order, the longest strokes that fit the network, and at least one. */
function keepLongestStrokes(strokes: Row[][]): Row[][] {
  const longestFirst = strokes
    .map((rows) => ({ rows, inkLength: measureInkLength(rows) }))
    .sort((a, b) => b.inkLength - a.inkLength);
  const keptStrokes = new Set([longestFirst[0].rows]);
  let rowCount = 0;
  for (const { rows } of longestFirst) {
    rowCount += rows.length;
    if (rowCount <= MAX_NETWORK_POINTS) keptStrokes.add(rows);
  }
  return strokes.filter((rows) => keptStrokes.has(rows));
}

function measureInkLength(rows: Row[]): number {
  let length = 0;
  for (let i = 1; i < rows.length; i++) {
    const [dx, dy] = [rows[i][0] - rows[i - 1][0], rows[i][1] - rows[i - 1][1]];
    length += Math.fround(Math.sqrt(dx * dx + dy * dy)); // Python's segment lengths are float32
  }
  return length;
}

function subsampleRows(rows: Row[]): Row[] {
  if (rows.length <= MAX_NETWORK_POINTS) return rows;
  const step = (rows.length - 1) / (MAX_NETWORK_POINTS - 1); // an odd divisor, so no index is a tie
  return Array.from({ length: MAX_NETWORK_POINTS }, (_, i) => rows[Math.round(i * step)]);
}
