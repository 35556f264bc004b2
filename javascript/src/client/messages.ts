// The server's messages in protobuf's JSON form, in which `bytes` are base64 and 64-bit integers
// are strings. proto/strokewise/v1 documents every field.

import type { Answer, Prediction } from "../ranking.ts";
import type { EncodedSketch } from "../sketch.ts";

export type Sketch = EncodedSketch;

export interface Picture {
  content: string;
}

export interface Choices {
  topK?: number | undefined;
  labels?: string[] | undefined;
  exclude?: string[] | undefined;
  target?: string | undefined;
}

export interface Lesson {
  examples: { sketch: Sketch; label: string }[];
  add?: boolean;
}

export interface Explanation {
  label: string;
  branches: { branch: string; predictions: Prediction[] }[];
  heads: { attention: number[] }[];
  strokes: number[];
}

export interface DrawRequest {
  clear?: boolean;
  undo?: number;
  newStroke?: boolean;
  xy?: number[];
  choices?: Choices;
  lesson?: Lesson;
  model?: string;
}

export interface DrawResponse {
  sequence: number;
  answer?: Answer;
  error: string;
}

export interface Shape {
  kind: "line" | "arrow" | "rectangle" | "ellipse" | "triangle" | "diamond" | "parallelogram";
  points: number[];
  /** The centre of the bounding box of `points`, whose sides are rotated by `angle`. */
  center: [x: number, y: number];
  width: number;
  height: number;
  /** Degrees clockwise from the x axis. */
  angle: number;
  /** The length of each barb of an arrow's head, and 0 for other kinds. */
  headLength: number;
  outline: Sketch;
}

export interface BoardObject {
  /** Ascending indices into the board's strokes. */
  strokes: number[];
  box: [left: number, top: number, right: number, bottom: number];
  answer: Answer;
  shape?: Shape;
}

export interface Failure {
  status: string;
  error: string;
}

type Drawing = { sketch: Sketch } | { picture: Picture };

/** A bundled model, such as `symbols`, in place of the live model. */
type ModelChoice = { model?: string | undefined };

/** The request and the response of each `POST /v1/CALL`. */
export interface Calls {
  Classify: { request: Drawing & Choices & ModelChoice; response: { answer: Answer } };
  BatchClassify: {
    request: ({ sketches: Sketch[] } | { pictures: Picture[] }) & Choices & ModelChoice;
    response: { results: ({ answer: Answer } | { error: string })[] };
  };
  ClassifyBoard: {
    request: { sketch: Sketch; groups?: number[] } & Omit<Choices, "target"> & ModelChoice;
    response: { objects: BoardObject[] };
  };
  FitShape: { request: { sketch: Sketch }; response: { shape?: Shape } };
  Embed: {
    request: { sketches: Sketch[] } & ModelChoice;
    response: {
      results: ({ embedding: { values: number[] } } | { error: string })[];
      modelVersion: string;
      width: number;
    };
  };
  ListLabels: {
    request: { pictures?: boolean } & ModelChoice;
    response: { labels: string[]; modelVersion: string };
  };
  Explain: {
    request: {
      sketch: Sketch;
      label?: string;
      topK?: number;
      format?: "IMAGE_FORMAT_PNG" | "IMAGE_FORMAT_SVG";
    } & ModelChoice;
    response: { answer: Answer; explanation: Explanation; image: string };
  };
  Teach: { request: { lesson: Lesson }; response: { model: string } };
  SearchPhotos: {
    request: Drawing & { topK?: number; thumbnails?: boolean };
    response: { matches: { path: string; distance: number; thumbnail: string }[] };
  };
  CountPhotos: { request: Record<string, never>; response: { count: number } };
  ReadSketch: {
    request: { name: string; content: string; maxCount?: number };
    response: {
      sketch: Sketch;
      drawings: { sketch?: Sketch; label: string; groups: number[]; error: string }[];
      hasMore: boolean;
    };
  };
  Ingest: {
    request: {
      dataset: string;
      drawings: {
        sketch: Sketch;
        label: string;
        id?: string;
        writer?: string;
        recognized?: boolean;
      }[];
    };
    response: {
      acknowledged: string;
      added: string;
      duplicates: string;
      rejections: { position: string; reason: string }[];
    };
  };
}
