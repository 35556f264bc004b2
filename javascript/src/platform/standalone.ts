// A browser, with the worker, the runtime and the model inside the bundle, so that it also runs
// from a file: URL or from another origin.

import { makeWorkerStarter } from "./web.ts";

export { fetchModel as readModel } from "./web.ts";

// scripts/build.ts defines these. The last two are gzipped, in base64.
declare const WORKER_SOURCE: string;
declare const EMBEDDED_MODEL: string;
declare const EMBEDDED_RUNTIME: string;

let workerUrl: string | undefined;

export const startWorker = makeWorkerStarter(() => {
  workerUrl ??= URL.createObjectURL(new Blob([WORKER_SOURCE], { type: "text/javascript" }));
  return new Worker(workerUrl);
});

export const readBundledModel = () => decodeFile(EMBEDDED_MODEL);

export const resolveRuntime = () => decodeFile(EMBEDDED_RUNTIME);

function decodeFile(base64: string): Promise<Uint8Array> {
  const compressed = new Blob([Uint8Array.fromBase64(base64)]).stream();
  return new Response(compressed.pipeThrough(new DecompressionStream("gzip"))).bytes();
}
