// What the platforms share. scripts/build.ts gives each bundle one of the other modules of this
// directory as its `#platform`.

import type { WorkerRequest, WorkerResponse } from "../worker-channel.ts";

export const GRAPH_FILE_NAME = "model.onnx";

export interface WorkerHandle {
  postMessage(request: WorkerRequest): void;
  terminate(): unknown;
  ref?(): void;
  unref?(): void;
}

export type StartWorker = (
  handleResponse: (response: WorkerResponse) => void,
  handleFailure: (reason: string) => void,
) => WorkerHandle;

/** Returns the `startWorker` of a browser, whose workers `createWorker` constructs. */
export function makeWorkerStarter(createWorker: () => Worker): StartWorker {
  return (handleResponse, handleFailure) => {
    const worker = createWorker();
    worker.onmessage = ({ data }) => handleResponse(data);
    worker.onerror = ({ message }) =>
      handleFailure(`the worker failed: ${message ?? "its script is missing or blocked"}`);
    return worker;
  };
}

/** Fetches the graph of the export at `location`, which is relative to the page. */
export function fetchModel(location: string | URL): Promise<Uint8Array> {
  const url = new URL(new Request(location).url);
  if (url.protocol !== "blob:" && url.protocol !== "data:" && !url.pathname.endsWith(".onnx")) {
    url.pathname = url.pathname.replace(/\/?$/, `/${GRAPH_FILE_NAME}`);
  }
  return fetchBytes(url);
}

export async function fetchBytes(url: URL): Promise<Uint8Array> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`HTTP status ${response.status} from ${url}`);
  return new Uint8Array(await response.arrayBuffer());
}
