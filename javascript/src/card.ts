// Reads an export's labels and threshold from the ONNX file's metadata, which
// onnxruntime-web does not expose.

import { PbfReader } from "pbf";

/** The `ExportCard` of inference/portable/directory.py. */
export interface ExportCard {
  format: number;
  version: string;
  threshold: number;
  labels: readonly string[];
}

const MAX_FORMAT_VERSION = 1;
const CARD_METADATA_KEY = "strokewise";
// Field numbers in onnx.proto: `ModelProto.metadata_props`, and each entry's key and value.
const [METADATA_FIELD, KEY_FIELD, VALUE_FIELD] = [14, 1, 2];

/** Returns the card of the serialized ONNX model `content`. Throws if it is not an export. */
export function readCard(content: Uint8Array): ExportCard {
  let card: ExportCard | undefined;
  try {
    new PbfReader(content).readFields((field, _, reader) => {
      if (field !== METADATA_FIELD) return;
      const entry = reader.readMessage(readStringField, new Map());
      if (entry.get(KEY_FIELD) === CARD_METADATA_KEY)
        card = JSON.parse(entry.get(VALUE_FIELD) ?? "");
    }, undefined);
  } catch {
    // It is not protobuf, or it is truncated, so `card` is undefined.
  }
  if (card && card.format > MAX_FORMAT_VERSION) {
    throw new Error(
      `an export of format ${card.format} needs a newer strokewise: ` +
        `this release reads formats up to ${MAX_FORMAT_VERSION}`,
    );
  }
  if (!Array.isArray(card?.labels)) {
    throw new Error("not a model.onnx from `strokewise export --onnx`, or a damaged one");
  }
  return card;
}

function readStringField(field: number, values: Map<number, string>, reader: PbfReader): void {
  values.set(field, reader.readString());
}
