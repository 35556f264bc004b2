// The drawing pad. It dispatches "move" while the pen is down, and "change" for any other edit.

import { drawBoard, drawCursor, drawPicture, drawStrokes, prepareContext } from "./rendering.js";
import { VIEW_SIZE, View } from "./view.js";

const KEY_STEP = 25; // in view units
const MAX_CURSOR_OFFSET = VIEW_SIZE / 2 - KEY_STEP;
const MAX_UNDO_STATE_COUNT = 20;
const KEYBOARD_POINTER_ID = "keyboard";
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Pad extends EventTarget {
  strokes = []; // in the drawing's own coordinates
  picture = null; // { image, content, answer }, shown in place of strokes
  groups = new WeakMap(); // from a stroke to the group number that its file states
  attention = []; // from 0 to 1 for each point; later points may have no value yet
  objects = null; // in board mode, each object's { strokes, box, name, outline }
  isPenDown = false;
  #canvas;
  #baseView = new View();
  #view = this.#baseView; // the base view, zoomed out as far as the canvas's shape requires
  #pointerId = null; // of the pressed pointer, which may be outside the canvas
  #pointerPosition = null; // in view units, as is the keyboard's cursor
  #cursor = [0, 0];
  #isKeyboardMode = false;
  #undoStates = []; // what undo restores after each clear or opened file, oldest first
  #animationFrame = 0;

  constructor(canvas) {
    super();
    this.#canvas = canvas;
    canvas.onpointerdown = (event) => {
      if (this.#pointerId !== null || event.button) return;
      canvas.setPointerCapture(event.pointerId);
      this.#isKeyboardMode = false;
      this.#pressPointer(event.pointerId, this.#getPosition(event));
    };
    canvas.onpointermove = (event) => {
      if (event.pointerId !== this.#pointerId) return;
      const coalesced = event.getCoalescedEvents?.() ?? [];
      for (const sample of coalesced.length ? coalesced : [event]) this.#movePointer(this.#getPosition(sample));
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#releasePointer(event.pointerId);
    canvas.onkeydown = (event) => this.#handleKey(event);
    canvas.onblur = () => this.#releasePointer(KEYBOARD_POINTER_ID);
    new ResizeObserver(() => this.#updateView()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.render());
  }

  get isEmpty() {
    return !this.strokes.length && !this.picture;
  }

  get canUndo() {
    return !this.isEmpty || this.#undoStates.length > 0;
  }

  /** Returns the stated group of each of `strokes`, or -1 for none. */
  getGroups(strokes) {
    return strokes.map((stroke) => this.groups.get(stroke) ?? -1);
  }

  undo() {
    if (this.strokes.length && this.#undoStates.at(-1)?.lastNewStroke !== this.strokes.at(-1)) {
      this.#setContent(this.strokes.slice(0, -1), null, this.#baseView);
    } else {
      const { strokes = [], picture = null, view } = this.#undoStates.pop() ?? {};
      this.#setContent(strokes, picture, view);
    }
  }

  /** Replaces the content, and fits the view to it; `undo` restores both. With no arguments, clears the pad. */
  replace(strokes = [], picture = null) {
    if (!this.isEmpty || strokes.length || picture) {
      const state = { strokes: this.strokes, picture: this.picture, view: this.#baseView, lastNewStroke: strokes.at(-1) };
      this.#undoStates = [...this.#undoStates, state].slice(-MAX_UNDO_STATE_COUNT);
    }
    this.#setContent([...strokes], picture, View.fitStrokes(strokes));
  }

  render() {
    cancelAnimationFrame(this.#animationFrame);
    this.#animationFrame = requestAnimationFrame(() => {
      const context = prepareContext(this.#canvas);
      if (this.picture) drawPicture(context, this.picture.image);
      if (this.objects) drawBoard(context, this.#view, this.strokes, this.objects);
      else drawStrokes(context, this.#view.toViewStrokes(this.strokes), this.attention, 11);
      if (this.#isKeyboardMode) drawCursor(context, this.#cursor);
    });
  }

  #setContent(strokes, picture, view) {
    Object.assign(this, { strokes, picture, attention: [], isPenDown: false });
    this.#pointerId = null;
    this.#baseView = strokes.length ? view : new View();
    this.#updateView();
    this.#emit("change");
  }

  #updateView() {
    this.#view = this.#baseView.zoomToInclude(this.strokes, this.#getHalfSize());
    this.render();
  }

  /** Returns half of the canvas's width and height, in view units. */
  #getHalfSize() {
    const { width, height } = this.#canvas.getBoundingClientRect();
    return [width, height].map((side) => (VIEW_SIZE / 2) * (side / Math.min(width, height) || 1));
  }

  #getPosition({ clientX, clientY }) {
    const { left, top, width, height } = this.#canvas.getBoundingClientRect();
    const scale = VIEW_SIZE / Math.min(width, height);
    return [clientX - left - width / 2, clientY - top - height / 2].map((n) => n * scale);
  }

  #pressPointer(pointerId, position) {
    if (this.picture) this.replace();
    [this.#pointerId, this.#pointerPosition] = [pointerId, position];
    this.#addPoint(position);
  }

  /** Ends the stroke where the pointer leaves the canvas, and starts another where it returns. */
  #movePointer(position) {
    const [previous, halfSize] = [this.#pointerPosition, this.#getHalfSize()];
    this.#pointerPosition = position;
    if (position.every((n, i) => Math.abs(n) <= halfSize[i])) {
      if (!this.isPenDown) this.#addPoint(clipSegment(position, previous, halfSize));
      this.#addPoint(position);
    } else if (this.isPenDown) {
      this.#addPoint(clipSegment(previous, position, halfSize));
      this.#endStroke();
    }
  }

  #releasePointer(pointerId) {
    if (pointerId !== this.#pointerId) return;
    this.#pointerId = null;
    if (this.isPenDown) this.#endStroke();
  }

  #addPoint(position) {
    if (!this.isPenDown) this.strokes.push([]);
    this.isPenDown = true;
    this.strokes.at(-1).push(this.#view.toDrawingPoint(position));
    this.#emit("move");
  }

  #endStroke() {
    this.isPenDown = false;
    this.#emit("change");
  }

  #handleKey(event) {
    const direction = ARROW_DIRECTIONS[event.key];
    if (!direction && event.key !== " ") return;
    event.preventDefault();
    this.#isKeyboardMode = true;
    if (direction) {
      const step = event.shiftKey ? 4 * KEY_STEP : KEY_STEP;
      this.#cursor = this.#cursor.map((n, i) => clampMagnitude(n + direction[i] * step, MAX_CURSOR_OFFSET));
      if (this.#pointerId === KEYBOARD_POINTER_ID) this.#addPoint(this.#cursor);
      this.render();
    } else if (!event.repeat) {
      if (this.#pointerId !== null) this.#releasePointer(KEYBOARD_POINTER_ID);
      else this.#pressPointer(KEYBOARD_POINTER_ID, this.#cursor);
    }
  }

  #emit(type) {
    this.render();
    this.dispatchEvent(new Event(type));
  }
}

const clampMagnitude = (value, limit) => Math.max(-limit, Math.min(limit, value));

/** Returns the point at which the segment from `inside` to `outside` crosses the canvas's edge. */
function clipSegment(inside, outside, halfSize) {
  const fractions = outside.map((n, i) => (clampMagnitude(n, halfSize[i]) - inside[i]) / (n - inside[i]));
  const fraction = Math.min(1, ...fractions.filter((value) => value >= 0));
  return inside.map((n, i) => n + fraction * (outside[i] - n));
}
