// Builds dist/: the bundles and their types, ONNX Runtime's WebAssembly and the `small` model.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { type BuildOptions, build } from "esbuild";
import { exportModel, runPython } from "./python.ts";

const RUNTIME_PATH = "node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm";

function buildBundle(platform: string, fileName: string, options: BuildOptions = {}) {
  return build({
    entryPoints: ["src/index.ts"],
    outfile: `dist/${fileName}`,
    alias: { "#platform": `./src/platform/${platform}.ts` },
    bundle: true,
    format: "esm",
    target: "es2024",
    ...options,
  });
}

const embedFile = (path: string) => JSON.stringify(gzipSync(readFileSync(path)).toString("base64"));

rmSync("dist", { recursive: true, force: true });
mkdirSync("dist");

exportModel("dist/export", "small");
renameSync("dist/export/model.onnx", "dist/small.onnx");
rmSync("dist/export", { recursive: true });
copyFileSync(RUNTIME_PATH, "dist/onnxruntime.wasm");
execFileSync("node_modules/.bin/tsc", ["--project", "tsconfig.build.json"], { stdio: "inherit" });

// A classic script without `import.meta`, in which users' bundlers find nothing to resolve.
await buildBundle("browser", "worker.js", {
  entryPoints: ["src/worker.ts"],
  format: "iife",
  minify: true,
  define: { "import.meta.url": '"unused:/"' },
});
await buildBundle("browser", "index.js");
await buildBundle("node", "node.js", { platform: "node" });
await buildBundle("standalone", "standalone.js", {
  format: "iife",
  globalName: "strokewise",
  minify: true,
  define: {
    WORKER_SOURCE: JSON.stringify(readFileSync("dist/worker.js", "utf8")),
    EMBEDDED_MODEL: embedFile("dist/small.onnx"),
    EMBEDDED_RUNTIME: embedFile("dist/onnxruntime.wasm"),
  },
});

// onnxruntime-web's npm package has no licence files. ONNX Runtime's Python package has them.
const runtimeDirectory = runPython("-c", "import onnxruntime as o; print(*o.__path__, end='')");
const licenses = {
  strokewise: "../LICENSE",
  "small.onnx, an export of quickdraw-small.safetensors": "../models/weights/CREDIT.txt",
  pbf: "node_modules/pbf/LICENSE",
  "ONNX Runtime": `${runtimeDirectory}/LICENSE`,
  "The libraries in ONNX Runtime": `${runtimeDirectory}/ThirdPartyNotices.txt`,
};
const sections = Object.entries(licenses).map(
  ([subject, path]) => `=== ${subject} ===\n\n${readFileSync(path, "utf8")}`,
);
writeFileSync("dist/LICENSES.txt", sections.join("\n"));
