import { startWorker } from "#platform";
import { ModelError } from "./errors.ts";
import type { EncodedSketch } from "./sketch.ts";

export type WorkerRequest =
  | { type: "load"; runtime: string | Uint8Array; graph: Uint8Array }
  | { type: "classify"; sketch: EncodedSketch };

export interface WorkerResponse {
  scores?: Float32Array;
  error?: string;
}

/** Sends requests to a new worker thread, which responds to each in order. */
export class WorkerChannel {
  readonly #pending: PromiseWithResolvers<WorkerResponse>[] = [];
  readonly #worker = startWorker(
    (response) => this.#handleResponse(response),
    (reason) => this.close(reason),
  );
  #closeReason: string | undefined;

  /** Resolves to the worker's response. Rejects with `ModelError` if the request fails. */
  async sendRequest(request: WorkerRequest): Promise<WorkerResponse> {
    if (this.#closeReason) throw new ModelError(this.#closeReason);
    const response = Promise.withResolvers<WorkerResponse>();
    this.#worker.postMessage(request);
    this.#pending.push(response);
    this.#worker.ref?.();
    return response.promise;
  }

  /** Terminates the worker, and rejects pending and later requests with `reason`. */
  close(reason: string): void {
    this.#closeReason ??= reason;
    this.#worker.terminate();
    for (const { reject } of this.#pending.splice(0)) reject(new ModelError(reason));
  }

  #handleResponse(response: WorkerResponse): void {
    const request = this.#pending.shift();
    if (this.#pending.length === 0) this.#worker.unref?.(); // lets a Node.js process exit
    if (response.error === undefined) request?.resolve(response);
    else request?.reject(new ModelError(response.error));
  }
}
