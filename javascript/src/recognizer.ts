import { readBundledModel, readModel, resolveRuntime } from "#platform";
import { type ExportCard, readCard } from "./card.ts";
import { describeError, ModelError } from "./errors.ts";
import { type Answer, type ClassifyOptions, Ranker } from "./ranking.ts";
import { encodeSketch, type Sketch } from "./sketch.ts";
import { WorkerChannel } from "./worker-channel.ts";

/** The URL of an export's directory or of its `model.onnx`, or that file's bytes. */
export type ModelSource = string | URL | ArrayBuffer | Uint8Array;

const WARM_UP_SKETCH = {
  xy: Array.from({ length: 80 }, (_, i) => Math.sin(i)),
  strokeLengths: [40],
};

/** Classifies sketches with one model, on a worker thread of its own. */
export class Recognizer {
  /** The model's labels, by class index. */
  readonly labels: readonly string[];
  readonly #ranker: Ranker;
  readonly #channel: WorkerChannel;

  private constructor(card: ExportCard, channel: WorkerChannel) {
    this.labels = Object.freeze(card.labels);
    this.#ranker = new Ranker(card);
    this.#channel = channel;
  }

  /**
   * Loads an export of `strokewise export --onnx`, or by default the bundled `small` model.
   *
   * @param source In Node.js, it may also be a path.
   * @throws {ModelError} The model or the runtime cannot be read, or the model is not an export.
   */
  static async load(source?: ModelSource): Promise<Recognizer> {
    const isLocation = typeof source === "string" || source instanceof URL;
    let channel: WorkerChannel | undefined;
    try {
      channel = new WorkerChannel();
      const [graph, runtime] = await Promise.all([
        isLocation ? readModel(source) : source ? new Uint8Array(source) : readBundledModel(),
        resolveRuntime(),
      ]);
      const card = readCard(graph);
      await channel.sendRequest({ type: "load", runtime, graph });
      // Engines compile a WebAssembly function at its first call, which takes many guesses' time.
      await channel.sendRequest({ type: "classify", sketch: WARM_UP_SKETCH });
      return new Recognizer(card, channel);
    } catch (cause) {
      channel?.close("the model failed to load");
      const name = isLocation ? source : "the model";
      throw new ModelError(`cannot load ${name}: ${describeError(cause)}`, { cause });
    }
  }

  /**
   * Resolves to the best predictions for one drawing. It copies `sketch` before it returns.
   *
   * @throws {InputError} The drawing or an option is invalid.
   * @throws {ModelError} The recognizer is closed.
   */
  async classify(sketch: Sketch, options?: ClassifyOptions): Promise<Answer> {
    const request = { type: "classify", sketch: encodeSketch(sketch) } as const;
    const query = this.#ranker.buildQuery(options);
    const { scores } = await this.#channel.sendRequest(request);
    return this.#ranker.rankScores(scores as Float32Array, query);
  }

  /** Terminates the worker thread and frees its memory. Pending calls reject. */
  close(): void {
    this.#channel.close("the recognizer is closed");
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
