// The worker thread, in browsers and in Node.js. It normalises sketches and runs the graph.

import { env, InferenceSession, Tensor } from "onnxruntime-web/wasm";
import { describeError } from "./errors.ts";
import { normalizeEncodedSketch } from "./normalize.ts";
import type { WorkerRequest, WorkerResponse } from "./worker-channel.ts";

interface ParentPort {
  addEventListener(type: "message", listener: (event: unknown) => void): void;
  postMessage(response: WorkerResponse): void;
}

const port: ParentPort =
  globalThis.process?.getBuiltinModule?.("node:worker_threads").parentPort ?? self;
let session: InferenceSession;
let lastResponse = Promise.resolve(); // chained, so that responses are in the requests' order

async function handleRequest(request: WorkerRequest): Promise<WorkerResponse> {
  if (request.type === "classify") {
    const points = normalizeEncodedSketch(request.sketch);
    const { scores } = await session.run({ points: new Tensor(points, [points.length / 3, 3]) });
    return { scores: scores.data as Float32Array };
  }
  const { runtime, graph } = request;
  env.wasm.numThreads = 1; // more would need cross-origin isolation
  env.wasm.wasmPaths = { wasm: typeof runtime === "string" ? runtime : "unused.wasm" };
  if (typeof runtime !== "string") env.wasm.wasmBinary = runtime;
  session = await InferenceSession.create(graph, { logSeverityLevel: 4 }).catch((error) => {
    if (typeof runtime !== "string" || !/no available backend/.test(error)) throw error;
    throw new Error(`${runtime} is missing or blocked (${describeError(error)})`);
  });
  return {};
}

port.addEventListener("message", (event) => {
  lastResponse = lastResponse
    .then(() => handleRequest((event as MessageEvent<WorkerRequest>).data))
    .catch((error) => ({ error: describeError(error) }))
    .then((response) => port.postMessage(response));
});
