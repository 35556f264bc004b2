// Reads a user's file: as strokes through the server's readers, or as a picture.

import { callGateway, decodeSketch } from "./api.js";

const MAX_DRAWING_COUNT = 2000; // the most that ReadSketch returns
const MAX_UPLOAD_BYTES = 2 << 20; // the largest file that it takes
const NEWLINE = 10;
const MAX_FILE_BYTES = 11e6; // still fits in a request after base64 encoding
// A browser gives no media type for a format that the operating system does not know.
const PICTURE_SUFFIX = /\.(hei[cf]|avif|tiff?|jfif|webp)$/i;
const PICTURE_DATA_URL = /^\s*["']?data:image\/(?!svg)[^,]*;base64,([\w+/=\s-]+)/i;

export function checkFileSize({ name, size }) {
  if (size > MAX_FILE_BYTES) throw new Error(`${name} is over the page's limit of 11 MB.`);
}

/** Resolves to the file's first `drawings`, each a { strokes, groups, label } or an { error }, and `hasMore`. */
export async function readDrawings(file, signal) {
  const request = { name: file.name, content: await readAsBase64(file), maxCount: MAX_DRAWING_COUNT };
  const { drawings, hasMore } = await callGateway("ReadSketch", request, { signal });
  const decodeDrawing = ({ sketch, ...fields }) => ({ ...fields, strokes: sketch && decodeSketch(sketch) });
  return { drawings: drawings.map(decodeDrawing), hasMore };
}

/** Resolves to all of the file's drawings as { label, strokes }. Throws if one is invalid or has no label. */
export async function readExamples(file) {
  checkFileSize(file);
  const examples = [];
  for (const part of await splitNdjson(file)) {
    const { drawings, hasMore } = await readDrawings(part);
    if (hasMore) throw new Error(`${file.name} is over the limit of 2,000 examples or 1,000,000 points.`);
    for (const { label, strokes, error } of drawings) {
      if (error || !label) throw new Error(error || `${file.name} has no label. Open it on the pad, and name it.`);
      examples.push({ label, strokes });
    }
  }
  return examples;
}

/** Splits an ndjson file into files that ReadSketch takes, as the saved examples may exceed its limit. */
async function splitNdjson(file) {
  if (file.size <= MAX_UPLOAD_BYTES || !/\.(ndjson|jsonl)$/i.test(file.name)) return [file];
  const bytes = new Uint8Array(await file.arrayBuffer());
  const parts = [];
  for (let start = 0, end; start < bytes.length; start = end) {
    end = bytes.lastIndexOf(NEWLINE, start + MAX_UPLOAD_BYTES - 1) + 1;
    if (end <= start || bytes.length - start <= MAX_UPLOAD_BYTES) end = bytes.length;
    parts.push(new File([bytes.subarray(start, end)], file.name));
  }
  return parts;
}

/** Classifies the picture in `blob`, and resolves to it as the pad takes it. */
export async function readPicture(blob, name, signal) {
  const content = await readAsBase64(blob);
  const { answer } = await callGateway("Classify", { picture: { content } }, { signal });
  return { content, answer, image: await createImageBitmap(blob).catch(() => drawPlaceholder(name)) };
}

/** Resolves to the picture that `file` is, or holds as a data URL, or else to null. */
export async function extractPicture(file) {
  const hasPictureType = file.type.startsWith("image/") && !file.type.includes("svg");
  if (hasPictureType || PICTURE_SUFFIX.test(file.name)) return file;
  const base64 = PICTURE_DATA_URL.exec(await file.text())?.[1].replace(/\sdata$/, "");
  try {
    return base64 ? new Blob([Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0))]) : null;
  } catch {
    throw new Error(`${file.name}: the data URL is cut off or damaged.`);
  }
}

/** Stands in for a picture that the server reads and this browser cannot show, such as HEIC. */
function drawPlaceholder(name) {
  const canvas = new OffscreenCanvas(600, 120);
  const context = canvas.getContext("2d");
  Object.assign(context, { fillStyle: "grey", font: "24px sans-serif", textAlign: "center" });
  context.fillText(name, 300, 50, 580);
  context.fillText("This browser cannot show this format.", 300, 90);
  return canvas.transferToImageBitmap();
}

function readAsBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}
