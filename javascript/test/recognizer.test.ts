import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { InputError, LimitError, MAX_POINTS, ModelError, Recognizer } from "strokewise";
import { exportModel, runPython } from "../scripts/python.ts";
import { Ranker } from "../src/ranking.ts";
import { readExamples, TRIANGLE } from "./fixtures.ts";

const recognizer = await Recognizer.load();

const directory = mkdtempSync(`${tmpdir()}/strokewise #é `);
const examplePaths = ["examples/envelope.ndjson", "examples/ladder.ndjson"];
const taughtPath = `${directory}/taught.safetensors`;
runPython("-m", "strokewise.cli", "teach", ...examplePaths, "--model=small", `--out=${taughtPath}`);
exportModel(directory, taughtPath);
const graph = readFileSync(`${directory}/model.onnx`);

const server = createServer(({ url }, response) => {
  if (url === "/taught/model.onnx?v=2") response.end(graph);
  else if (url === "/app/model.onnx")
    response.end("<!doctype html><title>A single-page app</title>");
  else response.writeHead(404).end();
}).listen(0, "127.0.0.1");
await once(server, "listening");
const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

after(() => {
  server.close();
  rmSync(directory, { recursive: true });
});

test("classify takes pairs or objects, and ignores empty strokes", async () => {
  const answer = await recognizer.classify(TRIANGLE);
  assert.equal(answer.predictions[0].label, "triangle");
  assert.equal(answer.predictions.length, 5);
  assert.equal(answer.accepted, true);
  const objects = TRIANGLE[0].map(([x, y]) => ({ x, y, pressure: 0.5 }));
  assert.deepEqual(await recognizer.classify([[], objects]), answer);
});

test("concurrent calls get their own answers, and the caller may change the sketch", async () => {
  const sketch = structuredClone(TRIANGLE);
  const calls = [sketch, readExamples("ladder")[0], [[]], readExamples("envelope")[0]].map((each) =>
    recognizer.classify(each).then(
      ({ predictions }) => predictions[0].label,
      ({ name }) => name,
    ),
  );
  sketch[0].length = 1;
  assert.deepEqual(await Promise.all(calls), ["triangle", "ladder", "InputError", "envelope"]);
});

test("a drawing at the point limit is classified, and a longer one is refused", async () => {
  const angles = Array.from({ length: MAX_POINTS }, (_, i) => (2 * Math.PI * i) / MAX_POINTS);
  const circle = angles.map((angle) => [Math.cos(angle), Math.sin(angle)]);
  assert.equal((await recognizer.classify([circle])).predictions[0].label, "circle");
  await assert.rejects(recognizer.classify([circle, [[0, 0]]]), LimitError);
});

test("values that only JavaScript can pass are refused", async () => {
  for (const value of [NaN, Infinity]) {
    await assert.rejects(recognizer.classify([[[0, value]]]), /a coordinate is NaN or infinite/);
  }
  for (const point of [null, undefined, [0, null], ["1", "2"], { x: 1 }, "12"]) {
    await assert.rejects(recognizer.classify([[point as never]]), InputError);
  }
  for (const [options, message] of [
    [{ top_k: 3 }, /there is no option 'top_k': expected topK/],
    [{ topK: 2.5 }, /topK must be an integer, not the number 2.5/],
    [{ topK: "3" }, /topK must be an integer, not the string 3/],
    [{ labels: 7 }, /labels must be a label or a list of labels, not 7/],
    [{ target: "constructor" }, /the model has no label 'constructor'/],
    [3, /options must be an object/],
  ] as const) {
    const call = recognizer.classify(TRIANGLE, options as never);
    await assert.rejects(call, { name: "InputError", message });
  }
});

test("NaN scores are a ModelError", () => {
  const ranker = new Ranker({ format: 1, version: "v", threshold: 0.5, labels: ["a", "b"] });
  const scores = Float32Array.of(1, NaN);
  assert.throws(() => ranker.rankScores(scores, ranker.buildQuery()), { name: "ModelError" });
});

for (const [kind, source] of Object.entries({
  "a directory's path": directory,
  "a file's URL": pathToFileURL(`${directory}/model.onnx`),
  "a directory's HTTP URL": `${origin}/taught?v=2`,
  bytes: graph,
})) {
  test(`load takes a taught model's export as ${kind}`, async () => {
    using taught = await Recognizer.load(source);
    assert.deepEqual(taught.labels, ["envelope", "ladder"]);
    for (const label of taught.labels) {
      const { predictions, accepted } = await taught.classify(readExamples(label)[0]);
      assert.deepEqual([predictions[0].label, accepted], [label, true]);
    }
  });
}

test("load names the cause of a failure", async () => {
  const newerGraph = Buffer.from(graph);
  newerGraph.write('"format":9', graph.lastIndexOf('"format":1'));
  const damagedGraph = Buffer.from(graph);
  damagedGraph.write("Gexx", graph.indexOf("Gemm"));
  for (const [source, message] of [
    [`${directory}/absent`, /cannot load .*absent: ENOENT/],
    [`${origin}/absent/`, /HTTP status 404 from .*\/absent\/model.onnx/],
    [`${origin}/app`, /not a model.onnx from `strokewise export --onnx`/],
    [taughtPath, /not a model.onnx/],
    [graph.subarray(0, 100_000), /or a damaged one/],
    [newerGraph, /an export of format 9 needs a newer strokewise/],
    [damagedGraph, /Gexx/],
  ] as const) {
    await assert.rejects(Recognizer.load(source), { name: "ModelError", message });
  }
});

test("close rejects pending and later calls", async () => {
  const pendingCall = recognizer.classify(TRIANGLE);
  recognizer.close();
  await assert.rejects(pendingCall, ModelError);
  await assert.rejects(recognizer.classify(TRIANGLE), /the recognizer is closed/);
});
