/// <reference lib="esnext.disposable" preserve="true" />

export type { BoardObject, BoardOptions, Shape } from "./client/boards.ts";
export { Client, type ClientOptions } from "./client/client.ts";
export type { Embeddings } from "./client/embeddings.ts";
export type { LiveDrawing } from "./client/live.ts";
export type * as messages from "./client/messages.ts";
export { InputError, LimitError, ModelError, ServiceError, StrokewiseError } from "./errors.ts";
export { normalizeSketch } from "./normalize.ts";
export type { Answer, ClassifyOptions, Prediction } from "./ranking.ts";
export { type ModelSource, Recognizer } from "./recognizer.ts";
export {
  encodeSketch,
  MAX_POINTS,
  MAX_STROKES,
  type Point,
  type Sketch,
  type Stroke,
} from "./sketch.ts";
