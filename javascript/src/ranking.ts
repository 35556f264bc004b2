// A port of inference/ranking.py. tests/javascript requires the same answers and errors.

import type { ExportCard } from "./card.ts";
import { InputError, ModelError } from "./errors.ts";
import { findCloseMatches } from "./suggestions.ts";

export interface Prediction {
  label: string;
  /** The calibrated probability, from 0 to 1. */
  score: number;
}

export interface Answer {
  /** Best first. */
  predictions: Prediction[];
  /** False for "none of these": no class, chosen or not, reached the model's threshold. */
  accepted: boolean;
  /** Whether the sketch is several separate objects, and so not accepted. Only a server says. */
  scene?: boolean;
  /** The score of `target` among all classes. Absent without a `target`. */
  targetScore?: number;
  /** The version of the model that answered. */
  modelVersion: string;
}

export interface ClassifyOptions {
  /** The maximum number of predictions. The default is 5. */
  topK?: number | undefined;
  /** The classes to choose among. The default is all of them. */
  labels?: string | Iterable<string> | undefined;
  /** The classes to leave out. The remaining scores are renormalized to sum to 1. */
  exclude?: string | Iterable<string> | undefined;
  /** A class whose score among all classes is returned as `targetScore`. */
  target?: string | undefined;
}

/** `ClassifyOptions` with its default and with arrays of labels, as the server takes them. */
export interface Choices {
  topK: number;
  labels: string[] | undefined;
  exclude: string[] | undefined;
  target: string | undefined;
}

/** Validated options, with labels converted to class indices. */
interface Query {
  topK: number;
  /** Undefined selects every class. */
  classes: number[] | undefined;
  target: number | undefined;
}

const MIN_NORMAL_FLOAT32 = 2 ** -126;
const MAX_QUOTED_LABEL_LENGTH = 80;
export const NO_CLASS_MESSAGE = "labels and exclude leave no class to choose from";

/** Validates what it can without a model's labels. Throws `InputError`. */
export function parseOptions(options: ClassifyOptions = {}): Choices {
  if (typeof options !== "object" || options === null) {
    throw new InputError(`options must be an object, such as { topK: 3 }, not ${String(options)}`);
  }
  const { topK = 5, labels, exclude, target, ...unknownOptions } = options;
  for (const name of Object.keys(unknownOptions)) {
    throw new InputError(`there is no option '${name}': expected topK, labels, exclude or target`);
  }
  if (!Number.isInteger(topK)) {
    throw new InputError(`topK must be an integer, not the ${typeof topK} ${String(topK)}`);
  }
  if (topK < 1) throw new InputError(`topK must be at least 1, not ${topK}`);
  return {
    topK,
    labels: toLabelArray("labels", labels),
    exclude: toLabelArray("exclude", exclude),
    target: target == null ? undefined : String(target),
  };
}

function toLabelArray(option: string, labels: ClassifyOptions["labels"]): string[] | undefined {
  if (labels == null) return undefined;
  if (typeof labels === "string") return [labels];
  if (!labels[Symbol.iterator]) {
    throw new InputError(`${option} must be a label or a list of labels, not ${String(labels)}`);
  }
  return Array.from(labels, String);
}

/** Validates options against one model's labels, and ranks that model's scores. */
export class Ranker {
  readonly #card: ExportCard;
  readonly #indexByLabel: Map<string, number>;

  constructor(card: ExportCard) {
    this.#card = card;
    this.#indexByLabel = new Map(card.labels.map((label, index) => [label, index]));
  }

  /** Throws `InputError` if an option is invalid, a label is unknown, or no class remains. */
  buildQuery(options?: ClassifyOptions): Query {
    const { topK, labels, exclude, target } = parseOptions(options);
    let classes: number[] | undefined;
    if (labels || exclude) {
      const allowed = new Set((labels ?? this.#card.labels).map(this.#findClass, this));
      for (const label of exclude ?? []) allowed.delete(this.#findClass(label));
      if (allowed.size === 0) throw new InputError(NO_CLASS_MESSAGE);
      classes = [...allowed];
    }
    return { topK, classes, target: target === undefined ? undefined : this.#findClass(target) };
  }

  /** Returns the answer for one drawing's `scores` [classes]. Throws `ModelError` on NaN. */
  rankScores(scores: Float32Array, { topK, classes, target }: Query): Answer {
    const { labels, threshold, version } = this.#card;
    const maxScore = scores.reduce((a, b) => Math.max(a, b));
    if (Number.isNaN(maxScore)) {
      throw new ModelError(`model ${version} gives NaN scores: its weights are corrupt`);
    }
    let chosenScores = scores;
    if (classes) {
      // The floor makes the scores uniform when every allowed class has underflowed to 0.
      const floored = scores.map((score) => Math.max(score, MIN_NORMAL_FLOAT32));
      const total = classes.reduce((sum, index) => sum + floored[index], 0);
      chosenScores = floored.map((score) => score / total);
    }
    const predictions = (classes ?? [...scores.keys()])
      .toSorted((a, b) => chosenScores[b] - chosenScores[a] || a - b)
      .slice(0, topK)
      .map((index) => ({ label: labels[index], score: chosenScores[index] }));
    return {
      predictions,
      accepted: maxScore >= Math.fround(threshold),
      ...(target !== undefined && { targetScore: scores[target] }),
      modelVersion: version,
    };
  }

  #findClass(label: string): number {
    const index = this.#indexByLabel.get(label);
    if (index !== undefined) return index;
    const truncated = label.slice(0, MAX_QUOTED_LABEL_LENGTH);
    const suggestions = findCloseMatches(truncated, this.#card.labels).map((name) => `'${name}'`);
    const hint = suggestions.length
      ? `did you mean ${suggestions.join(" or ")}?`
      : "`recognizer.labels` lists them";
    throw new InputError(`the model has no label '${truncated}': ${hint}`);
  }
}
