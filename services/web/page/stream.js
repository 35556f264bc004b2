// The Draw WebSocket. It keeps the server's drawing in sync with the pad, and reconnects.

import { apiEvents, promptForToken, encodeSketch, getToken } from "./api.js";

const SEND_INTERVAL_MS = 60; // points are buffered for this long while the pen is down
const RETRY_DELAY_MS = 1000;
const MAX_EXPLANATION_RETRY_COUNT = 10;
const RESPONSE_TIMEOUT_MS = 5000; // until the server is reported as unresponsive
const SOCKET_TIMEOUT_MS = 60_000; // until the socket is replaced, as a lost network never closes it
const MAX_MESSAGE_BYTES = 4 << 20; // the server closes the socket on a larger one
const MIN_STATUS_CLOSE_CODE = 4000; // these follow a message with the reason
const AUTH_CLOSE_CODES = [4007, 4016]; // PERMISSION_DENIED and UNAUTHENTICATED

/**
 * Dispatches these events:
 * - "prediction", for each response that is not stale.
 * - "pending", when `isPending` is set, which each response does too.
 * - "failure", when `failure` is set or changes, and "recovery", when it is cleared.
 */
export class DrawStream extends EventTarget {
  failure = ""; // why the pad has no guess, as a sentence
  isPending = false; // whether the server owes a response
  #pad;
  #socket = null;
  #connection = null; // aborting it detaches the current connection attempt and its socket
  #sentCount = 0;
  #minValidSequence = 0; // the last request that removed strokes or changed the lesson
  #syncedStrokes = null; // each stroke on the server, with the number of points sent; null if unknown
  #lesson = null;
  #sendTimer = null;
  #explanationRetryCount = 0;
  #timeoutTimers = [];

  constructor(pad) {
    super();
    this.#pad = pad;
    pad.addEventListener("move", () => (this.#sendTimer ??= setTimeout(() => this.sendChanges(), SEND_INTERVAL_MS)));
    pad.addEventListener("change", () => this.sendChanges());
    // Only the stream can tell a slow call from a hung server.
    apiEvents.addEventListener("slowcall", () => this.isPending || this.sendChanges());
  }

  /** Sets this stream's few-shot examples. A null `lesson` restores the live model. */
  setLesson(lesson) {
    if (JSON.stringify(lesson) === JSON.stringify(this.#lesson)) return;
    this.#lesson = lesson;
    this.sendChanges({ lesson: lesson ?? {} });
  }

  async connect() {
    this.#connection?.abort();
    this.#socket?.close();
    const { signal } = (this.#connection = new AbortController());
    this.#setPending(true);
    try {
      // Firefox delays a WebSocket by up to a minute after failed ones, so probe with HTTP first.
      await fetch("icon.svg", { method: "HEAD", cache: "no-store", signal });
    } catch {
      return signal.aborted || this.#handleClose();
    }
    const socket = (this.#socket = new WebSocket(new URL("v1/Draw", location.href.replace(/^http/, "ws"))));
    const handleOpen = () => {
      [this.#sentCount, this.#syncedStrokes] = [0, null];
      socket.send(JSON.stringify({ token: getToken("classify") }));
      this.sendChanges();
    };
    socket.addEventListener("open", handleOpen, { signal });
    socket.addEventListener("message", ({ data }) => this.#handleResponse(JSON.parse(data)), { signal });
    socket.addEventListener("close", ({ code }) => this.#handleClose(code), { signal });
  }

  /** Sends the pad's changes and `extraFields`. The server responds even if nothing has changed. */
  sendChanges(extraFields) {
    clearTimeout(this.#sendTimer);
    this.#sendTimer = null;
    if (this.#socket?.readyState !== WebSocket.OPEN) return;
    const { strokes, isPenDown } = this.#pad;
    if (!this.#syncedStrokes) extraFields = { clear: true, lesson: this.#lesson ?? {} };
    const synced = this.#syncedStrokes ?? [];
    let keptCount = 0;
    while (keptCount < synced.length && synced[keptCount].stroke === strokes[keptCount]) keptCount++;
    const request = { undo: synced.length - keptCount, choices: { explain: !isPenDown }, ...extraFields };
    const last = synced[keptCount - 1];
    if (last?.sentPoints < last?.stroke.length) {
      request.xy = last.stroke.slice(last.sentPoints).flat();
    } else if (keptCount < strokes.length) {
      request.strokes = encodeSketch(strokes.slice(keptCount, -1));
      Object.assign(request, { newStroke: true, xy: strokes.at(-1).flat() });
    }
    const message = JSON.stringify(request);
    if (new TextEncoder().encode(message).length >= MAX_MESSAGE_BYTES) {
      this.#invalidateServerState();
      this.#setPending(false);
      return this.#setFailure("No guess: the drawing and the taught examples are over the limit of 4 MB.");
    }
    this.#syncedStrokes = strokes.map((stroke) => ({ stroke, sentPoints: stroke.length }));
    this.#socket.send(message);
    this.#sentCount++;
    if (request.undo || extraFields) this.#minValidSequence = this.#sentCount;
    if (!this.isPending) this.#setPending(true);
  }

  #handleResponse(response) {
    if (response.status) return this.#setFailure(`Reconnecting: ${response.error}`);
    this.#setPending(response.sequence < this.#sentCount);
    if (response.error) {
      const isOutdated = response.sequence < this.#minValidSequence;
      this.#invalidateServerState();
      if (isOutdated) return this.sendChanges();
      return this.#setFailure(`No guess: ${response.error.replace(/^request \d+: /, "")}`);
    }
    if (response.sequence < this.#minValidSequence) return;
    this.#setFailure("");
    const isCurrent = !this.isPending && !this.#pad.isPenDown;
    // The server omits the explanation while it loads the model for it.
    if (isCurrent && response.answer && !response.explanation && this.#explanationRetryCount++ < MAX_EXPLANATION_RETRY_COUNT) {
      setTimeout(() => this.sendChanges(), RETRY_DELAY_MS);
    }
    if (response.explanation) this.#explanationRetryCount = 0;
    this.dispatchEvent(new CustomEvent("prediction", { detail: { ...response, isCurrent } }));
  }

  /** For a request that was not applied: ignores responses until the next one sends the whole state. */
  #invalidateServerState() {
    [this.#syncedStrokes, this.#minValidSequence] = [null, this.#sentCount + 1];
  }

  async #handleClose(code = 0) {
    this.#setPending(false);
    if (code < MIN_STATUS_CLOSE_CODE) this.#setFailure("The server cannot be reached. Reconnecting…");
    if (AUTH_CLOSE_CODES.includes(code) && !(await promptForToken("classify", getToken("classify")))) {
      return this.#setFailure("The server needs a token. Reload the page to give one.");
    }
    setTimeout(() => this.connect(), RETRY_DELAY_MS);
  }

  /** Sets `isPending`, and restarts the timeouts. */
  #setPending(isPending) {
    this.#timeoutTimers.forEach(clearTimeout);
    if (isPending) {
      this.#timeoutTimers = [
        setTimeout(() => this.#setFailure("The server is not answering. Waiting for it…"), RESPONSE_TIMEOUT_MS),
        setTimeout(() => this.connect(), SOCKET_TIMEOUT_MS),
      ];
    }
    this.isPending = isPending;
    this.dispatchEvent(new Event("pending"));
  }

  #setFailure(failure) {
    if (failure === this.failure) return;
    this.failure = failure;
    this.dispatchEvent(new Event(failure ? "failure" : "recovery"));
  }
}
