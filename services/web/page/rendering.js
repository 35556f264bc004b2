// Rendering of strokes, pictures and boards, in view units.

import { VIEW_SIZE, View } from "./view.js";

// The RGB stops from low attention to high, as in `strokewise explain`.
const COLOR_MAP = [[59, 76, 192], [134, 160, 214], [240, 180, 70], [232, 96, 36], [170, 4, 38]];

/** Returns an SVG image of `strokes`. The style sheet colours it, so it follows the colour scheme. */
export function createThumbnail(strokes) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const viewStrokes = View.fitStrokes(strokes).toViewStrokes(strokes);
  svg.setAttribute("viewBox", [-0.5, -0.5, 1, 1].map((n) => n * VIEW_SIZE));
  path.setAttribute("d", viewStrokes.map((stroke) => `M${stroke.flat().map(Math.round)}h0`).join("")); // h0 makes a dot visible
  svg.append(path);
  return svg;
}

/** Clears `canvas`, and returns its context in view units. */
export function prepareContext(canvas) {
  [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  const context = canvas.getContext("2d");
  const scale = Math.min(canvas.width, canvas.height) / VIEW_SIZE;
  context.setTransform(scale, 0, 0, scale, canvas.width / 2, canvas.height / 2);
  return context;
}

export function drawPicture(context, image) {
  const scale = (0.9 * VIEW_SIZE) / Math.max(image.width, image.height);
  const box = [-0.5, -0.5, 1, 1].map((n, i) => n * scale * (i % 2 ? image.height : image.width));
  context.fillStyle = "#ccc"; // contrasts with both black and white ink
  context.fillRect(...box);
  context.drawImage(image, ...box);
}

export function drawCursor(context, [x, y]) {
  Object.assign(context, { lineWidth: 3, strokeStyle: getComputedStyle(context.canvas).color });
  context.strokeRect(x - 12, y - 12, 24, 24);
}

export function drawStrokes(context, strokes, attention, lineWidth) {
  const defaultColor = getComputedStyle(context.canvas).color;
  Object.assign(context, { lineWidth, lineCap: "round" });
  let pointIndex = 0;
  for (const stroke of strokes) {
    stroke.forEach((point, i) => {
      const from = stroke[i - 1] ?? [point[0] + 0.01, point[1]]; // a zero-length line would be invisible
      context.strokeStyle = pointIndex < attention.length ? mapToColor(attention[pointIndex]) : defaultColor;
      if (i && pointIndex < attention.length && Math.hypot(point[0] - from[0], point[1] - from[1]) > 20) {
        context.strokeStyle = context.createLinearGradient(...from, ...point);
        for (const t of [0, 0.25, 0.5, 0.75, 1]) {
          context.strokeStyle.addColorStop(t, mapToColor((1 - t) * attention[pointIndex - 1] + t * attention[pointIndex]));
        }
      }
      context.beginPath();
      context.moveTo(...from);
      context.lineTo(...point);
      context.stroke();
      pointIndex++;
    });
  }
}

/** Draws each object's box and name, and its outline, if it has one, in place of its strokes. */
export function drawBoard(context, view, strokes, objects) {
  const snapped = objects.filter(({ outline }) => outline);
  const replaced = new Set(snapped.flatMap((object) => object.strokes));
  const outlines = snapped.flatMap(({ outline }) => outline);
  drawStrokes(context, view.toViewStrokes([...strokes.filter((stroke) => !replaced.has(stroke)), ...outlines]), [], 6);
  const pixel = devicePixelRatio / context.getTransform().a; // in view units
  const { accentColor, fontFamily } = getComputedStyle(context.canvas);
  const padding = 6 * pixel;
  Object.assign(context, { lineWidth: pixel, strokeStyle: accentColor, fillStyle: accentColor });
  context.font = `600 ${14 * pixel}px ${fontFamily}`;
  const minBaseline = 16 * pixel - (context.canvas.clientHeight * pixel) / 2; // stays on the pad
  for (const { box, name } of objects) {
    const [left, top, right, bottom] = [box.slice(0, 2), box.slice(2)].flatMap((corner) => view.toViewPoint(corner));
    context.strokeRect(left - padding, top - padding, right - left + 2 * padding, bottom - top + 2 * padding);
    context.fillText(name, left - padding, Math.max(top - 2 * padding, minBaseline));
  }
}

function mapToColor(value) {
  const position = Math.min(value, 0.999) * (COLOR_MAP.length - 1);
  const [below, above] = COLOR_MAP.slice(Math.floor(position));
  return `rgb(${below.map((n, i) => Math.round(n + (position % 1) * (above[i] - n)))})`;
}
