// A browser, with the worker, the runtime and the model as files beside the bundle. Bundlers
// find and copy those files by these literal `new URL` expressions.

import { fetchBytes, makeWorkerStarter } from "./web.ts";

export { fetchModel as readModel } from "./web.ts";

export const startWorker = makeWorkerStarter(
  () => new Worker(new URL("./worker.js", import.meta.url)),
);

export const readBundledModel = () => fetchBytes(new URL("./small.onnx", import.meta.url));

/** Resolves to ONNX Runtime's WebAssembly, or to its URL, which is compiled as it downloads. */
export const resolveRuntime = async (): Promise<string | Uint8Array> =>
  new URL("./onnxruntime.wasm", import.meta.url).href;
