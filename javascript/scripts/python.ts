// The Python that has strokewise installed, which the build and the tests run.

import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { resolve } from "node:path";

export const ROOT = resolve(import.meta.dirname, "../..");
export const PYTHON = process.env.STROKEWISE_PYTHON ?? resolve(ROOT, ".venv/bin/python");

if (!process.env.STROKEWISE_PYTHON && !existsSync(PYTHON)) {
  console.error(`${PYTHON} is missing: run \`make javascript\`, or set STROKEWISE_PYTHON`);
  process.exit(1);
}

/** Runs Python in the repository's root, and returns its stdout. */
export function runPython(...args: string[]): string {
  return execFileSync(PYTHON, args, { cwd: ROOT, encoding: "utf8", maxBuffer: Infinity });
}

/** Runs `strokewise export --onnx directory --model model`. */
export function exportModel(directory: string, model: string): void {
  runPython("-m", "strokewise.cli", "export", `--onnx=${resolve(directory)}`, `--model=${model}`);
}
