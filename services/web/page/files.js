// Opens a file on the pad, and saves the pad to one.

import { $, downloadFile, showNotice, takeFiles, withErrorNotice } from "./dom.js";
import { normalizeLabel } from "./labels.js";
import { checkFileSize, extractPicture, readDrawings, readPicture } from "./uploads.js";

/** Returns one ndjson line in the Quick, Draw! format, which every strokewise command reads. */
export function formatNdjsonRow(strokes, word, groups = []) {
  const drawing = strokes.map((stroke) => [0, 1].map((i) => stroke.map((point) => point[i])));
  return `${JSON.stringify({ word, stroke_groups: groups.some((group) => group >= 0) ? groups : undefined, drawing })}\n`;
}

/** Sets up Open, Save and drag-and-drop. */
export function initFiles(pad) {
  let loading = null; // the file that is being read: { name, controller }
  let opened = null; // the last file of strokes: { name, drawings, hasMore, index }

  async function openFile(file) {
    if (!file) return;
    checkFileSize(file);
    loading?.controller.abort();
    const { name } = file;
    const controller = new AbortController();
    loading = { name, controller };
    showNotice(`Opening ${name}…`, { isPersistent: true });
    let content;
    try {
      content = await readContent(file, controller.signal);
    } finally {
      controller.signal.throwIfAborted();
      loading = null;
    }
    showNotice("");
    if (content.picture) return pad.replace([], content.picture);
    opened = { name, ...content };
    showDrawing(opened.drawings.findIndex(({ error }) => !error));
  }

  async function readContent(file, signal) {
    const blob = await extractPicture(file);
    signal.throwIfAborted();
    if (!blob) return readDrawings(file, signal);
    showNotice("Looking at the picture. The first one may take a few minutes.", { isPersistent: true });
    return { picture: await readPicture(blob, file.name, signal) };
  }

  function showDrawing(index) {
    const { strokes = [], groups, error } = opened.drawings[index];
    strokes.forEach((stroke, i) => pad.groups.set(stroke, groups[i]));
    opened.index = index;
    pad.replace(strokes);
    showNotice(error, { isError: true });
  }

  /** Returns the index of the opened file's drawing that is on the pad, which Undo also changes, or -1. */
  function findShownIndex() {
    if (!opened || pad.picture) return -1;
    const isShown = ({ strokes }) => strokes?.[0] === pad.strokes[0];
    if (pad.strokes.length) return opened.drawings.findIndex(isShown);
    return isShown(opened.drawings[opened.index]) ? opened.index : -1; // an invalid drawing has no strokes
  }

  function saveDrawing() {
    const typedLabel = $("guess").hidden ? "" : normalizeLabel($("true-label").value);
    const label = typedLabel || opened?.drawings[findShownIndex()]?.label || undefined;
    downloadFile("drawing.ndjson", formatNdjsonRow(pad.strokes, label, pad.getGroups(pad.strokes)));
  }

  function renderPager() {
    const { name, drawings, hasMore } = opened ?? {};
    const index = findShownIndex();
    $("pager").hidden = index < 0 || (drawings.length < 2 && !hasMore);
    if ($("pager").hidden) return;
    $("page-number").textContent = `Drawing ${index + 1} of ${hasMore ? "the first " : ""}${drawings.length} in ${name}`;
    $("previous-drawing").disabled = index === 0;
    $("next-drawing").disabled = index === drawings.length - 1;
  }

  function cancelLoading() {
    if (!loading) return;
    loading.controller.abort();
    showNotice(`${loading.name} was not opened, because the drawing changed while it loaded.`, { isError: true });
    loading = null;
  }

  for (const type of ["move", "change"]) pad.addEventListener(type, cancelLoading);
  pad.addEventListener("change", renderPager);
  $("previous-drawing").onclick = () => showDrawing(findShownIndex() - 1);
  $("next-drawing").onclick = () => showDrawing(findShownIndex() + 1);
  $("open").onclick = () => $("file").click();
  $("file").onchange = withErrorNotice(() => openFile(takeFiles($("file"))[0]));
  $("save").onclick = saveDrawing;
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      event.preventDefault();
      $("pad-frame").classList.toggle("dropping", type === "dragover");
    });
  }
  addEventListener("drop", withErrorNotice((event) => openFile(event.dataTransfer.files[0])));
}
