// The division of any number of sketches into `Embed` requests.

import { type EncodedSketch, encodeSketch, type Sketch } from "../sketch.ts";

const MAX_SKETCHES_PER_CALL = 1024;
const MAX_POINTS_PER_CALL = 250_000; // at up to 50 bytes each, within a request's 16 MB

export interface Embeddings {
  /** A vector of unit length for each sketch, so a dot product is a cosine similarity. */
  embeddings: Float32Array[];
  /** Only embeddings of one version are comparable. */
  modelVersion: string;
}

/** Yields at least one batch, since even an empty result has a model version. */
export function* encodeBatches(sketches: Iterable<Sketch>): Generator<EncodedSketch[]> {
  let batch: EncodedSketch[] = [];
  let pointCount = 0;
  for (const sketch of sketches) {
    const encoded = encodeSketch(sketch);
    pointCount += encoded.xy.length / 2;
    if (batch.length === MAX_SKETCHES_PER_CALL || pointCount > MAX_POINTS_PER_CALL) {
      yield batch;
      [batch, pointCount] = [[], encoded.xy.length / 2];
    }
    batch.push(encoded);
  }
  yield batch;
}
