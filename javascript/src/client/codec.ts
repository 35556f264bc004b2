import { InputError, ServiceError, type StrokewiseError } from "../errors.ts";
import { type ClassifyOptions, NO_CLASS_MESSAGE, parseOptions } from "../ranking.ts";
import type { Choices, Failure } from "./messages.ts";

const MAX_INT32 = 2 ** 31 - 1;

export function encodeChoices(options?: ClassifyOptions): Choices {
  const choices = parseOptions(options);
  // The server would read an empty list as all labels.
  if (choices.labels?.length === 0) throw new InputError(NO_CLASS_MESSAGE);
  return { ...choices, topK: Math.min(choices.topK, MAX_INT32) };
}

export function decodeFailure({ status, error }: Failure): StrokewiseError {
  return status === "INVALID_ARGUMENT" ? new InputError(error) : new ServiceError(error, status);
}
