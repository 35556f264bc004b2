// Compares the package with Python, on the vectors of tests/javascript/vectors.py.

import assert from "node:assert/strict";
import { test } from "node:test";
import { type Answer, normalizeSketch, Recognizer, type Sketch } from "strokewise";
import { runPython } from "../scripts/python.ts";
import { Ranker } from "../src/ranking.ts";

interface DrawingVector {
  sketch: Sketch;
  points: number[];
  answer: Answer;
}

const vectors = JSON.parse(runPython("-m", "tests.javascript.vectors"));
const [examples, edgeCases, realDrawings]: DrawingVector[][] = [
  vectors.examples,
  vectors.edgeCases,
  vectors.realDrawings,
];
const recognizer = await Recognizer.load();
const needsData = { skip: realDrawings.length === 0 && "STROKEWISE_DATA is not set" };

function assertScoreIsClose(actual: number, expected: number, tolerance: number): void {
  assert.ok(Math.abs(actual - expected) <= tolerance, `score ${actual}, expected ${expected}`);
}

function assertAnswerIsClose(actual: Answer, expected: Answer): void {
  const omitScores = (answer: Answer) => ({
    ...answer,
    predictions: answer.predictions.map(({ label }) => label),
  });
  assert.deepEqual(omitScores(actual), omitScores(expected));
  for (const [rank, { score }] of expected.predictions.entries()) {
    assertScoreIsClose(actual.predictions[rank].score, score, 1e-6);
  }
}

function assertPointsAreEqual(drawings: DrawingVector[]): void {
  for (const { sketch, points } of drawings) assert.deepEqual([...normalizeSketch(sketch)], points);
}

test("normalisation gives Python's points", () => {
  assertPointsAreEqual([...examples, ...edgeCases]);
});

test("normalisation gives Python's points for real drawings", needsData, () => {
  assertPointsAreEqual(realDrawings);
});

test("an invalid drawing gets Python's error", async () => {
  for (const { sketch, error } of vectors.invalidDrawings) {
    await assert.rejects(recognizer.classify(sketch), error);
  }
});

test("ranking gives Python's answers and errors", () => {
  const { card, scores, cases } = vectors.ranking;
  const ranker = new Ranker(card);
  for (const { options, answers, error } of cases) {
    if (error) {
      const message = error.message
        .replace("top_k", "topK")
        .replace("strokewise labels", "recognizer.labels");
      assert.throws(() => ranker.buildQuery(options), { ...error, message });
      continue;
    }
    for (const [row, expected] of answers.entries()) {
      const actual = ranker.rankScores(new Float32Array(scores[row]), ranker.buildQuery(options));
      assertAnswerIsClose(actual, expected);
    }
  }
});

test("the bundled model has the labels and scores of Python's small model", async () => {
  assert.deepEqual(recognizer.labels, vectors.ranking.card.labels);
  for (const { sketch, answer } of [...examples, ...edgeCases]) {
    const [{ label, score }] = answer.predictions;
    const actual = await recognizer.classify(sketch, { target: label });
    assertScoreIsClose(actual.targetScore ?? NaN, score, 0.05);
    assert.equal(actual.modelVersion, answer.modelVersion);
  }
});

test("99% of real drawings get Python's top label and acceptance", needsData, async (t) => {
  let [sameLabelCount, sameAcceptanceCount] = [0, 0];
  for (const { sketch, answer } of realDrawings) {
    const actual = await recognizer.classify(sketch);
    if (actual.predictions[0].label === answer.predictions[0].label) sameLabelCount++;
    if (actual.accepted === answer.accepted) sameAcceptanceCount++;
  }
  const total = realDrawings.length;
  t.diagnostic(`of ${total}: ${sameLabelCount} labels, ${sameAcceptanceCount} acceptances`);
  assert.ok(Math.min(sameLabelCount, sameAcceptanceCount) >= 0.99 * total);
});
