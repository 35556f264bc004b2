// The live model's labels, and checks of the labels that users type.

import { $, withErrorNotice } from "./dom.js";
import { callGateway } from "./api.js";

const MAX_LABEL_LENGTH = 200;
const MAX_TYPO_DISTANCE = 2;

/** Fetches the labels of each new live model. Returns a function that returns them. */
export function initModelLabels(stream) {
  let labels = [];
  let modelVersion;
  stream.addEventListener("prediction", withErrorNotice(async ({ detail: { answer } }) => {
    if (labels.length && (!answer || answer.modelVersion === modelVersion)) return;
    modelVersion = answer?.modelVersion;
    ({ labels } = await callGateway("ListLabels"));
    $("labels").replaceChildren(...labels.map((label) => new Option(label)));
  }));
  return () => labels;
}

/** Returns typed `text` without surrounding spaces, and in Unicode NFC, as the labels of files are. */
export const normalizeLabel = (text) => text.trim().normalize();

/** Returns why the server's `check_text` would refuse `label`, or "" if it would not. */
export function findLabelError(label) {
  if (!label.trim()) return "is empty";
  if ([...label].length > MAX_LABEL_LENGTH) return `is over the limit of ${MAX_LABEL_LENGTH} characters`;
  return /[\p{Cc}\p{Cs}]/u.test(label) ? "has a control character, such as a tab" : "";
}

/** Returns the one of `labels` that `label` is likeliest to be a typo of, if any. */
export function findSimilarLabel(label, labels) {
  const distances = labels.map((other) => computeEditDistance(label.toLowerCase(), other.toLowerCase()));
  const minDistance = distances.reduce((a, b) => Math.min(a, b), Infinity);
  return minDistance <= Math.min(MAX_TYPO_DISTANCE, label.length / 3) ? labels[distances.indexOf(minDistance)] : undefined;
}

/** Counts insertions, deletions, substitutions and transpositions of adjacent characters. */
function computeEditDistance(a, b) {
  const rows = [Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 1; i <= a.length; i++) {
    const row = (rows[i] = [i]);
    for (let j = 1; j <= b.length; j++) {
      row[j] = Math.min(rows[i - 1][j] + 1, row[j - 1] + 1, rows[i - 1][j - 1] + (a[i - 1] !== b[j - 1]));
      if (i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1]) row[j] = Math.min(row[j], rows[i - 2][j - 2] + 1);
    }
  }
  return rows[a.length][b.length];
}
