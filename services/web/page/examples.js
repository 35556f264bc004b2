// The taught examples in localStorage, which are a stored format (see ARCHITECTURE.md):
// { format: 1, examples: [{ label, strokes }], keep, use }

import { encodeSketch } from "./api.js";
import { findLabelError } from "./labels.js";

const STORAGE_KEY = "strokewise-examples";
const FORMAT_VERSION = 1;
const MAX_EXAMPLE_COUNT = 2000; // the server's limit for a lesson
const MAX_LESSON_BYTES = 4e6; // fits in one WebSocket message

export function loadState() {
  return JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? { examples: [], keep: false, use: true };
}

/** Merges `changes` into the stored state. Throws, and stores nothing, if they do not fit. */
export function updateState(changes) {
  const text = JSON.stringify({ ...loadState(), ...changes, format: FORMAT_VERSION });
  try {
    localStorage.setItem(STORAGE_KEY, text);
  } catch {
    throw new Error("This browser's storage is full. Save the examples, and remove some.");
  }
}

/** Returns the lesson of `state`, without the examples whose labels the server would refuse. */
export function buildLesson({ examples, keep }) {
  const validExamples = examples.filter(({ label }) => !findLabelError(label));
  return { examples: validExamples.map(({ label, strokes }) => ({ label, sketch: encodeSketch(strokes) })), add: keep };
}

export function checkLabel(label) {
  if (findLabelError(label)) throw new Error(`The label ${JSON.stringify(label.slice(0, 40))} ${findLabelError(label)}.`);
}

/** Stores those of `newExamples` that are not stored yet, and returns their count. On an error, stores none. */
export function addExamples(newExamples) {
  const { examples } = loadState();
  const getKey = ({ label, strokes }) => JSON.stringify([label, strokes]);
  const keys = new Set(examples.map(getKey));
  const uniqueExamples = newExamples.filter((example) => !keys.has(getKey(example)) && keys.add(getKey(example)));
  const allExamples = [...examples, ...uniqueExamples];
  if (allExamples.length > MAX_EXAMPLE_COUNT) {
    throw new Error(`That makes ${allExamples.length.toLocaleString("en")} examples, over the limit of 2,000.`);
  }
  if (JSON.stringify(buildLesson({ examples: allExamples })).length > MAX_LESSON_BYTES) {
    throw new Error("That takes the examples over the limit of 4 MB.");
  }
  updateState({ examples: allExamples });
  return uniqueExamples.length;
}
