// Node.js, with the worker, the runtime and the model as files beside the bundle.

import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Worker } from "node:worker_threads";
import { fetchModel, GRAPH_FILE_NAME, type StartWorker } from "./web.ts";

export const startWorker: StartWorker = (handleResponse, handleFailure) =>
  // The worker must not inherit flags that are invalid for a file, such as --input-type.
  new Worker(new URL("./worker.js", import.meta.url), { execArgv: [] })
    .on("message", handleResponse)
    .on("error", (error) => handleFailure(`the worker failed: ${error}`));

export async function readModel(location: string | URL): Promise<Uint8Array> {
  if (/^(https?|blob|data):/i.test(String(location))) return fetchModel(location);
  const path = /^file:/i.test(String(location)) ? fileURLToPath(location) : String(location);
  return readFile((await stat(path)).isDirectory() ? join(path, GRAPH_FILE_NAME) : path);
}

export const readBundledModel = () => readFile(new URL("./small.onnx", import.meta.url));

export const resolveRuntime = () => readFile(new URL("./onnxruntime.wasm", import.meta.url));
