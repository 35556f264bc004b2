import { InputError, ServiceError, type StrokewiseError } from "../errors.ts";
import type { Answer, ClassifyOptions } from "../ranking.ts";
import { encodeSketch, type Sketch, type Stroke } from "../sketch.ts";
import { decodeFailure, encodeChoices } from "./codec.ts";
import type { DrawRequest, DrawResponse, Failure } from "./messages.ts";

/** A drawing in progress, from `Client.live`. Changes do not wait for the server. */
export class LiveDrawing {
  readonly #socket: WebSocket;
  readonly #timeoutMs: number;
  /** The messages to send once the socket opens. */
  readonly #backlog: string[];
  /** Each is called when a response arrives or the stream ends. */
  readonly #waiters = new Set<() => void>();
  #sentCount = 0;
  #latestResponse: DrawResponse = { sequence: 0, error: "" };
  #requestError = "";
  #streamError: StrokewiseError | undefined;

  /** @internal */
  constructor(url: URL, token: string | undefined, timeoutMs: number) {
    this.#timeoutMs = timeoutMs;
    // Sent even without a token, as the server closes a socket that has no first message.
    this.#backlog = [JSON.stringify({ token: token ?? "" })];
    this.#socket = new WebSocket(url);
    this.#socket.onopen = () => {
      for (const message of this.#backlog.splice(0)) this.#socket.send(message);
    };
    this.#socket.onmessage = ({ data }) => this.#handleMessage(JSON.parse(data));
    this.#socket.onclose = ({ code }) =>
      this.#endStream(new ServiceError(`the WebSocket to ${url} closed with code ${code}`));
  }

  /** Appends `points` to the last stroke, or to a new one with `newStroke`. */
  add(points: Stroke, { newStroke = false } = {}): void {
    this.#sendRequest({ newStroke, xy: encodeSketch([points]).xy });
  }

  /** Removes the last stroke. */
  undo(): void {
    this.#sendRequest({ undo: 1 });
  }

  /** Removes all strokes. */
  clear(): void {
    this.#sendRequest({ clear: true });
  }

  /** Replaces all four ranking options. */
  choose(options?: ClassifyOptions): void {
    this.#sendRequest({ choices: encodeChoices(options) });
  }

  /**
   * Teaches the labels of `examples` to this stream only. No examples restores the server's model.
   * With `add`, the model also keeps its existing labels.
   */
  teach(examples: readonly { sketch: Sketch; label: string }[], { add = false } = {}): void {
    const encoded = examples.map(({ sketch, label }) => ({ sketch: encodeSketch(sketch), label }));
    this.#sendRequest({ lesson: { examples: encoded, add } });
  }

  /**
   * Resolves to an answer that includes all changes so far. It is null while the drawing is
   * empty, or the ranking options do not fit the model.
   *
   * @throws {InputError} The server refused a change. Each refusal is thrown once.
   * @throws {ServiceError} The stream has ended, or the timeout has passed.
   */
  async guess(): Promise<Answer | null> {
    await this.#waitForSequence(this.#sentCount);
    if (this.#streamError) throw this.#streamError;
    const requestError = this.#requestError;
    this.#requestError = "";
    if (requestError) throw new InputError(requestError);
    return this.#latestResponse.answer ?? null;
  }

  /** Ends the stream. */
  close(): void {
    this.#endStream(new ServiceError("the stream is closed", "CANCELLED"));
    this.#socket.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #sendRequest(request: DrawRequest): void {
    if (this.#streamError) throw this.#streamError;
    const message = JSON.stringify(request);
    if (this.#socket.readyState === WebSocket.CONNECTING) this.#backlog.push(message);
    else this.#socket.send(message);
    this.#sentCount++;
  }

  /** Resolves once a response includes `sequence` requests, or the stream has ended. */
  #waitForSequence(sequence: number): Promise<void> {
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    const timer = setTimeout(() => {
      reject(new ServiceError(`no guess within timeoutMs=${this.#timeoutMs}`, "DEADLINE_EXCEEDED"));
    }, this.#timeoutMs);
    const checkProgress = () => {
      if (this.#latestResponse.sequence >= sequence || this.#streamError) resolve();
    };
    this.#waiters.add(checkProgress);
    checkProgress();
    return promise.finally(() => {
      clearTimeout(timer);
      this.#waiters.delete(checkProgress);
    });
  }

  #handleMessage(message: DrawResponse | Failure): void {
    if ("status" in message) {
      this.#streamError ??= decodeFailure(message);
    } else {
      this.#latestResponse = message;
      this.#requestError ||= message.error;
    }
    for (const checkProgress of this.#waiters) checkProgress();
  }

  #endStream(error: StrokewiseError): void {
    this.#streamError ??= error;
    for (const checkProgress of this.#waiters) checkProgress();
  }
}
