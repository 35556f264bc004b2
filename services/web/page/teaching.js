// The Teach tab, which edits the stored examples and sends them to the stream as a lesson.

import { $, createElement, downloadFile, formatCount, showNotice, takeFiles, withErrorNotice } from "./dom.js";
import { callGateway } from "./api.js";
import { addExamples, buildLesson, checkLabel, loadState, updateState } from "./examples.js";
import { formatNdjsonRow } from "./files.js";
import { findLabelError, normalizeLabel } from "./labels.js";
import { createThumbnail } from "./rendering.js";
import { readExamples } from "./uploads.js";

const listLabels = (examples) => [...new Set(examples.map(({ label }) => label))];

/** Sets up the Teach tab. Returns a function that maps the built-in labels to the active ones. */
export function initTeaching(pad, stream) {
  let state, lesson, taughtLabels;
  const selectedExamples = new Set();
  const removals = []; // the examples of each removal that can be undone, oldest first
  const hasEnoughClasses = () => taughtLabels.length >= (state.keep ? 1 : 2);
  const isLessonActive = () => state.use && hasEnoughClasses();

  /** Wraps a handler that changes the stored state, so that the tab shows that state afterwards. */
  const withRender = (handler) => withErrorNotice(async (event) => {
    try {
      await handler(event);
    } finally {
      renderState();
    }
  });

  function renderState() {
    state = loadState();
    lesson = buildLesson(state);
    taughtLabels = listLabels(lesson.examples);
    selectedExamples.clear();
    [$("keep").checked, $("use").checked] = [state.keep, state.use];
    $("classes").replaceChildren(...Array.from(Map.groupBy(state.examples, ({ label }) => label), createClassItem));
    $("lesson").textContent = hasEnoughClasses()
      ? "Three to five examples of each work well. Click examples to select them, or a name to change it."
      : "Add examples of two classes, or of one if you keep the built-in classes.";
    $("download").disabled = !hasEnoughClasses();
    $("export").disabled = !state.examples.length;
    renderRemovalButtons();
    renderBanner();
    stream.setLesson(isLessonActive() ? lesson : null);
  }

  function renderRemovalButtons() {
    $("removal").hidden = !state.examples.length && !removals.length;
    $("remove").disabled = !selectedExamples.size;
    $("undo-removal").disabled = !removals.length;
  }

  function renderBanner() {
    const classes = formatCount(taughtLabels.length, "taught class", "taught classes");
    const scope = state.keep ? `the built-in classes and your ${classes}` : `your ${classes} only`;
    $("taught").hidden = !hasEnoughClasses() || Boolean(pad.picture); // a picture has its own model
    $("taught").classList.toggle("active", state.use);
    $("taught-status").textContent = state.use ? `Guessing with ${scope}.` : `Guessing without your ${classes}.`;
    $("toggle-taught").textContent = state.use ? "Turn off" : "Turn on";
  }

  function createClassItem([label, examples]) {
    const onchange = withRender(({ target }) => renameClass(label, normalizeLabel(target.value)));
    const nameInput = createElement("input", { value: label, ariaLabel: `Name of the class ${label}`, onchange });
    const error = findLabelError(label); // only in what an earlier release stored
    const warning = createElement("p", { className: "small error" }, error && `Not in use until renamed: its name ${error}.`);
    return createElement("li", {}, nameInput, warning, createElement("div", {}, ...examples.map(createExampleButton)));
  }

  function createExampleButton(example) {
    const title = `Select this example of ${example.label}`;
    const button = createElement("button", { title, ariaLabel: title, ariaPressed: false }, createThumbnail(example.strokes));
    button.onclick = () => {
      if (!selectedExamples.delete(example)) selectedExamples.add(example);
      button.ariaPressed = selectedExamples.has(example);
      renderRemovalButtons();
    };
    return button;
  }

  function renameClass(oldLabel, label) {
    checkLabel(label);
    updateState({ examples: state.examples.map((example) => (example.label === oldLabel ? { ...example, label } : example)) });
  }

  $("example").onsubmit = withRender(() => {
    const label = normalizeLabel($("example-label").value);
    if (!pad.strokes.length || !label) throw new Error("Draw the example and name it first.");
    checkLabel(label);
    if (!addExamples([{ label, strokes: pad.strokes }])) showNotice(`${label} already has this example.`);
    pad.replace();
  });
  $("remove").onclick = withRender(() => {
    updateState({ examples: state.examples.filter((example) => !selectedExamples.has(example)) });
    removals.push([...selectedExamples]);
    showNotice(`Removed ${formatCount(selectedExamples.size, "example")}.`);
  });
  $("undo-removal").onclick = withRender(() => {
    showNotice(`Restored ${formatCount(addExamples(removals.at(-1)), "example")}.`);
    removals.pop();
  });
  $("keep").onchange = $("use").onchange = withRender(() => updateState({ keep: $("keep").checked, use: $("use").checked }));
  $("toggle-taught").onclick = withRender(() => updateState({ use: !state.use }));

  $("download").onclick = withErrorNotice(async () => {
    const { model } = await callGateway("Teach", { lesson });
    downloadFile("taught.safetensors", Uint8Array.from(atob(model), (c) => c.charCodeAt(0)));
  });
  $("export").onclick = () =>
    downloadFile("examples.ndjson", state.examples.map(({ strokes, label }) => formatNdjsonRow(strokes, label)).join(""));
  $("import").onclick = () => $("examples-file").click();
  $("examples-file").onchange = withRender(async () => {
    const examples = [];
    for (const file of takeFiles($("examples-file"))) examples.push(...(await readExamples(file)));
    for (const { label } of examples) checkLabel(label);
    const addedCount = addExamples(examples);
    const duplicateNote = addedCount < examples.length ? ` Skipped ${formatCount(examples.length - addedCount, "duplicate")}.` : "";
    showNotice(`Loaded ${formatCount(addedCount, "example")}.${duplicateNote}`);
  });

  pad.addEventListener("change", renderBanner);
  addEventListener("storage", renderState); // from another tab
  renderState();

  return (builtInLabels) => (isLessonActive() ? [...taughtLabels, ...(state.keep ? builtInLabels : [])] : builtInLabels);
}
