// Maps a drawing's own coordinates to view units, so that showing a drawing never changes it.

/** The canvas's shorter side, in view units. Their origin is the canvas's centre. */
export const VIEW_SIZE = 1000;
const FITTED_SIZE = 0.8 * VIEW_SIZE;
const ZOOM_MARGIN = 1.06;

/** An immutable mapping, with `center` at the origin and `unit` drawing units to a view unit. */
export class View {
  constructor(center = [0, 0], unit = 1) {
    Object.assign(this, { center, unit });
  }

  /** Returns the view in which `strokes` are centred and span 80% of the shorter side. */
  static fitStrokes(strokes) {
    if (!strokes.length) return new View();
    const [low, high] = computeBounds(strokes);
    const unit = Math.max(...[0, 1].map((i) => high[i] / FITTED_SIZE - low[i] / FITTED_SIZE));
    return new View([0, 1].map((i) => low[i] / 2 + high[i] / 2), unit || 1);
  }

  /** Returns this view, zoomed out if `strokes` exceed `halfSize`, which is in view units. */
  zoomToInclude(strokes, halfSize) {
    if (!strokes.length) return this;
    const corners = computeBounds(strokes).map((corner) => this.toViewPoint(corner));
    // A point on the edge may have been rounded outwards, by under one view unit.
    const zoom = Math.max(...corners.flatMap((corner) => corner.map((n, i) => (Math.abs(n) - 1) / halfSize[i])));
    return zoom > 1 ? new View(this.center, this.unit * zoom * ZOOM_MARGIN) : this;
  }

  toViewPoint(point) {
    return point.map((n, i) => (n - this.center[i]) / this.unit);
  }

  toViewStrokes(strokes) {
    return strokes.map((stroke) => stroke.map((point) => this.toViewPoint(point)));
  }

  /** Inverts `toViewPoint`, with only as many decimals as resolve one view unit. */
  toDrawingPoint(point) {
    const decimalCount = Math.min(Math.max(Math.ceil(-Math.log10(this.unit)), 0), 100);
    return point.map((n, i) => Number((this.center[i] + n * this.unit).toFixed(decimalCount)));
  }
}

function computeBounds(strokes) {
  const points = strokes.flat();
  return [Math.min, Math.max].map((reducer) =>
    [0, 1].map((i) => points.reduce((bound, point) => reducer(bound, point[i]), points[0][i])),
  );
}
