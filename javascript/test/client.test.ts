// `Client`, against a real `strokewise serve`.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { Client, encodeSketch, InputError, MAX_POINTS } from "strokewise";
import { PYTHON, ROOT } from "../scripts/python.ts";
import { readExamples, TRIANGLE } from "./fixtures.ts";

const token = crypto.randomUUID();
const dataDirectory = mkdtempSync(`${tmpdir()}/strokewise-`);
const flags = ["--port=0", "--web-port=0", "--model=small", `--data-dir=${dataDirectory}`];
const gateway = spawn(PYTHON, ["-m", "strokewise.cli", "serve", ...flags, "--admin-token", token], {
  stdio: ["ignore", "pipe", "inherit"],
});
const gatewayExit = once(gateway, "exit");
after(async () => {
  gateway.kill();
  await gatewayExit;
  rmSync(dataDirectory, { recursive: true });
});

async function readPageUrl(): Promise<string> {
  for await (const line of createInterface(gateway.stdout)) {
    const url = line.match(/http:\S+/);
    if (url) return url[0];
  }
  throw new Error("the gateway exited before it printed its page's URL");
}

const url = await readPageUrl();
const client = new Client(url, { token });
const [ladder, envelope] = [readExamples("ladder")[0], readExamples("envelope")[0]];

test("classify passes every option", async () => {
  const labels = new Set(["triangle", "tent", "cat", "dog"]);
  const options = { topK: 2, labels, exclude: "triangle", target: "triangle" };
  const answer = await client.classify(TRIANGLE, options);
  assert.deepEqual(Object.keys(answer).sort(), [
    "accepted",
    "modelVersion",
    "predictions",
    "scene",
    "targetScore",
  ]);
  assert.deepEqual([answer.predictions.length, answer.predictions[0].label], [2, "tent"]);
  assert.ok((answer.targetScore ?? 0) > 0.5);
  const { predictions } = await client.classify(TRIANGLE, { topK: 2 ** 40 });
  assert.equal(predictions.length, (await client.listLabels()).length);
});

test("call has the server's request and response types", async () => {
  const sketch = encodeSketch(TRIANGLE);
  const sketches = [sketch, { xy: [], strokeLengths: [] }];
  const { results } = await client.call("BatchClassify", { sketches });
  assert.deepEqual(results, [
    { answer: await client.classify(TRIANGLE) },
    { error: "the drawing has no points" },
  ]);

  const { explanation, image } = await client.call("Explain", {
    sketch,
    format: "IMAGE_FORMAT_SVG",
  });
  assert.deepEqual([explanation.label, explanation.heads[0].attention.length], ["triangle", 4]);
  assert.match(atob(image), /<svg/);

  const content = readFileSync(`${ROOT}/examples/ladder.ndjson`).toBase64();
  const file = await client.call("ReadSketch", { name: "ladder.ndjson", content });
  assert.deepEqual(file.sketch, encodeSketch(ladder));

  const drawings = [{ sketch, label: "triangle" }];
  assert.deepEqual(await client.call("Ingest", { dataset: "shapes", drawings }), {
    acknowledged: "1",
    added: "1",
    duplicates: "0",
    rejections: [],
  });
  assert.deepEqual(await client.call("CountPhotos", {}), { count: 0 });
  await assert.rejects(client.call("SearchPhotos", { sketch }), { status: "FAILED_PRECONDITION" });
});

test("fitShape gives a shape's geometry and clean strokes, or null", async () => {
  const shaft = [
    [0, 2],
    [98, 5],
    [200, 0],
  ];
  const head = [
    [170, -16],
    [201, 1],
    [172, 19],
  ];
  const arrow = await client.fitShape([shaft, head]);
  assert.ok(arrow);
  assert.deepEqual([arrow.kind, arrow.angle, arrow.height], ["arrow", 0, 0]);
  assert.deepEqual(
    arrow.points.map(([x]) => Math.round(x / 10)),
    [0, 20],
  );
  assert.deepEqual([arrow.strokes[0], arrow.strokes[1].length], [arrow.points, 3]);
  assert.ok(arrow.headLength > 30);
  assert.equal(await client.fitShape(ladder), null);
});

test("classifyBoard counts empty strokes, and keeps stated groups", async () => {
  const triangle = TRIANGLE[0].map(([x, y]) => [x + 900, y]);
  const board = [...ladder, [], triangle];
  const objects = await client.classifyBoard(board, { topK: 1 });
  assert.deepEqual(
    objects.map(({ strokes, predictions, shape }) => [
      strokes,
      predictions.map(({ label }) => label),
      shape?.kind ?? shape,
    ]),
    [
      [[...ladder.keys()], ["ladder"], null],
      [[ladder.length + 1], ["triangle"], "triangle"],
    ],
  );
  assert.deepEqual([objects[1].box, objects[1].accepted], [[900, 0, 1000, 90], true]);

  const groups = board.map((_, index) => (index === 0 || index >= ladder.length ? "a" : null));
  const [first] = await client.classifyBoard(board, { groups });
  assert.deepEqual(first.strokes, [0, ladder.length + 1]);
  await assert.rejects(client.classifyBoard(board, { groups: ["a"] }), /one item for each/);
  await assert.rejects(client.classifyBoard(board, { topK: 21 }), InputError);
});

test("embed gives a unit vector for each sketch", async () => {
  const { embeddings, modelVersion } = await client.embed([TRIANGLE, ladder]);
  const { results, width } = await client.call("Embed", { sketches: [encodeSketch(ladder)] });
  assert.ok("embedding" in results[0]);
  assert.deepEqual(embeddings[1], Float32Array.from(results[0].embedding.values));
  assert.deepEqual([embeddings.length, embeddings[0].length], [2, width]);
  assert.ok(Math.abs(Math.hypot(...embeddings[0]) - 1) < 1e-5);
  assert.deepEqual(await client.embed([]), { embeddings: [], modelVersion });
  await assert.rejects(client.embed([TRIANGLE, []]), InputError);
});

test("embed splits its sketches into requests, which one model must answer", async (context) => {
  const batchSizes: number[] = [];
  const call = async (_: string, { sketches }: { sketches: { xy: number[] }[] }) => {
    const results = sketches.map(({ xy }) => ({ embedding: { values: [xy[0]] } }));
    return { results, modelVersion: batchSizes.push(sketches.length) < 4 ? "old" : "new" };
  };
  context.mock.method(client, "call", call);
  const dots = Array.from({ length: 1025 }, (_, index) => [[[index, 0]]]);
  const { embeddings } = await client.embed(dots);
  assert.deepEqual(
    embeddings.map(([value]) => value),
    [...dots.keys()],
  );
  const largeSketches = Array(3).fill([Array(MAX_POINTS).fill([0, 0])]);
  await assert.rejects(client.embed(largeSketches), /changed from old to new/);
  assert.deepEqual(batchSizes, [1024, 1, 2, 1]);
});

test("invalid input is an InputError", async () => {
  const call = client.classify(TRIANGLE, { labels: ["Cat"] });
  await assert.rejects(call, { name: "InputError", message: /did you mean 'cat'/ });
  await assert.rejects(client.classify(TRIANGLE, { labels: [] }), /leave no class/);
  await assert.rejects(client.classify([[[0, NaN]]]), InputError);
  assert.throws(() => new Client("localhost:8080"), /is not like http:\/\/127.0.0.1:8080/);
});

test("a missing token is UNAUTHENTICATED, over HTTP and over a WebSocket", async () => {
  const expected = { name: "ServiceError", status: "UNAUTHENTICATED" };
  await assert.rejects(new Client(url).listLabels(), expected);
  using live = new Client(url).live();
  live.add(TRIANGLE[0]);
  await assert.rejects(live.guess(), expected);
});

test("a live drawing follows its changes", async () => {
  using live = client.live();
  assert.equal(await live.guess(), null);
  for (const point of TRIANGLE[0]) live.add([point]);
  assert.deepEqual(await live.guess(), await client.classify(TRIANGLE));

  live.clear();
  for (const stroke of [...ladder, TRIANGLE[0]]) live.add(stroke, { newStroke: true });
  live.undo();
  live.choose({ topK: 1 });
  const expected = await client.classify(ladder, { topK: 1 });
  assert.deepEqual(await live.guess(), expected);

  live.choose({ labels: ["laddr"] });
  await assert.rejects(live.guess(), { name: "InputError", message: /did you mean 'ladder'/ });
  assert.deepEqual(await live.guess(), expected);

  live.teach([
    { sketch: ladder, label: "up" },
    { sketch: envelope, label: "mail" },
  ]);
  assert.equal((await live.guess())?.predictions[0].label, "up");

  live.close();
  await assert.rejects(live.guess(), /the stream is closed/);
  assert.throws(() => live.undo(), /the stream is closed/);
});

test("a server that hangs, is not strokewise or is down is a ServiceError", async () => {
  const server = createServer(({ url }, response) => {
    if (url?.startsWith("/proxy/v1/")) response.writeHead(502).end("<h1>Bad Gateway</h1>");
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  try {
    const hangingClient = new Client(origin, { timeoutMs: 50 });
    await assert.rejects(hangingClient.listLabels(), { status: "DEADLINE_EXCEEDED" });
    using live = hangingClient.live();
    live.clear();
    await assert.rejects(live.guess(), { status: "DEADLINE_EXCEEDED" });
    await assert.rejects(new Client(`${origin}/proxy`).listLabels(), /HTTP status 502/);
  } finally {
    server.close().closeAllConnections();
  }
  await assert.rejects(new Client(origin).listLabels(), /cannot reach/);
  using live = new Client(origin).live();
  live.clear();
  await assert.rejects(live.guess(), { name: "ServiceError", status: "UNAVAILABLE" });
});
