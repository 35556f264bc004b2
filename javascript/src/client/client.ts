import { describeError, InputError, ServiceError } from "../errors.ts";
import type { Answer, ClassifyOptions } from "../ranking.ts";
import { encodeSketch, type Sketch } from "../sketch.ts";
import {
  type BoardObject,
  type BoardOptions,
  decodeBoardObject,
  decodeShape,
  encodeBoard,
  type Shape,
} from "./boards.ts";
import { decodeFailure, encodeChoices } from "./codec.ts";
import { type Embeddings, encodeBatches } from "./embeddings.ts";
import { LiveDrawing } from "./live.ts";
import type { Calls } from "./messages.ts";

export interface ClientOptions {
  /** A bearer token, for a server that has tokens. */
  token?: string | undefined;
  /** The timeout of each call and of each live guess. The default is 30,000. */
  timeoutMs?: number | undefined;
}

/** A client of the JSON and WebSocket endpoints of `strokewise serve`. */
export class Client {
  readonly #baseUrl: URL;
  readonly #token: string | undefined;
  readonly #timeoutMs: number;

  /**
   * @param url The address of the server's page. In a browser, it may be relative.
   * @throws {InputError} `url` is not an HTTP or HTTPS URL.
   */
  constructor(url: string | URL, { token, timeoutMs = 30_000 }: ClientOptions = {}) {
    const baseUrl = URL.parse(url, globalThis.location?.href);
    if (baseUrl?.protocol !== "http:" && baseUrl?.protocol !== "https:") {
      throw new InputError(`the url '${url}' is not like http://127.0.0.1:8080`);
    }
    baseUrl.pathname = baseUrl.pathname.replace(/\/?$/, "/v1/");
    this.#baseUrl = baseUrl;
    this.#token = token;
    this.#timeoutMs = timeoutMs;
  }

  /** Resolves to what `Recognizer.classify` does, from the server's model. */
  async classify(sketch: Sketch, options?: ClassifyOptions): Promise<Answer> {
    const request = { sketch: encodeSketch(sketch), ...encodeChoices(options) };
    return (await this.call("Classify", request)).answer;
  }

  /** Groups a whiteboard's strokes into objects, and classifies and snaps each. */
  async classifyBoard(sketch: Sketch, options?: BoardOptions): Promise<BoardObject[]> {
    const { objects } = await this.call("ClassifyBoard", encodeBoard(sketch, options));
    return objects.map(decodeBoardObject);
  }

  /** Resolves to the one shape that all the strokes form, or to null if they form none. */
  async fitShape(sketch: Sketch): Promise<Shape | null> {
    return decodeShape((await this.call("FitShape", { sketch: encodeSketch(sketch) })).shape);
  }

  /**
   * Resolves to the embeddings of any number of sketches, in order.
   *
   * @throws {ServiceError} The live model changed between two of its requests.
   */
  async embed(sketches: Iterable<Sketch>): Promise<Embeddings> {
    const embeddings: Float32Array[] = [];
    let modelVersion = "";
    for (const batch of encodeBatches(sketches)) {
      const response = await this.call("Embed", { sketches: batch });
      modelVersion ||= response.modelVersion;
      if (response.modelVersion !== modelVersion) {
        const change = `from ${modelVersion} to ${response.modelVersion}`;
        throw new ServiceError(`the live model changed ${change}: embed the sketches again`);
      }
      for (const result of response.results) {
        if ("error" in result) throw new InputError(`sketch ${embeddings.length}: ${result.error}`);
        embeddings.push(Float32Array.from(result.embedding.values));
      }
    }
    return { embeddings, modelVersion };
  }

  /** Resolves to the labels of the server's model. */
  async listLabels(): Promise<string[]> {
    return (await this.call("ListLabels", {})).labels;
  }

  /** Opens a WebSocket for a drawing in progress. */
  live(): LiveDrawing {
    return new LiveDrawing(new URL("Draw", this.#baseUrl), this.#token, this.#timeoutMs);
  }

  /**
   * Sends `request` to `POST /v1/METHOD`, and resolves to the response.
   *
   * @throws {InputError} The server finds the request invalid.
   * @throws {ServiceError} The call fails in any other way.
   */
  async call<Method extends keyof Calls>(
    method: Method,
    request: Calls[Method]["request"],
  ): Promise<Calls[Method]["response"]> {
    const url = new URL(method, this.#baseUrl);
    const signal = AbortSignal.timeout(this.#timeoutMs);
    const headers = new Headers({ "Content-Type": "application/json" });
    if (this.#token) headers.set("Authorization", `Bearer ${this.#token}`);
    const throwTransportError = (cause: unknown): never => {
      if (signal.aborted) {
        const message = `no response from ${url} within timeoutMs=${this.#timeoutMs}`;
        throw new ServiceError(message, "DEADLINE_EXCEEDED", { cause });
      }
      const hint = "check that the server runs and, for a page, that --web-origin lists its origin";
      const message = `cannot reach ${url} (${describeError(cause)}): ${hint}`;
      throw new ServiceError(message, "UNAVAILABLE", { cause });
    };

    const options = { method: "POST", headers, body: JSON.stringify(request), signal };
    const response = await fetch(url, options).catch(throwTransportError);
    const body = await response
      .json()
      .catch((error) => (error instanceof SyntaxError ? null : throwTransportError(error)));
    if (response.ok && body) return body;
    if (typeof body?.status === "string") throw decodeFailure(body);
    throw new ServiceError(`${url} gave HTTP status ${response.status}, without strokewise's JSON`);
  }
}
