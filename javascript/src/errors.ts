/** The base class of errors that the caller can fix. */
export class StrokewiseError extends Error {
  override name = "StrokewiseError";
}

/** A drawing or an option is invalid. */
export class InputError extends StrokewiseError {
  override name = "InputError";
}

/** The input exceeds a documented limit. */
export class LimitError extends InputError {
  override name = "LimitError";
}

/** A model cannot be loaded or run. */
export class ModelError extends StrokewiseError {
  override name = "ModelError";
}

/** A server cannot be reached, or failed to handle a request. */
export class ServiceError extends StrokewiseError {
  override name = "ServiceError";
  /** The gRPC status, such as `UNAVAILABLE` or `UNAUTHENTICATED`. */
  readonly status: string;

  constructor(message: string, status = "UNAVAILABLE", options?: ErrorOptions) {
    super(message, options);
    this.status = status;
  }
}

/** Returns the message of any thrown value. Emscripten throws numbers and strings too. */
export function describeError(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
