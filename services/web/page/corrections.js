// The Guess tab's form, which adds the drawing to a data set, and can relabel or delete it again.

import { $, withErrorNotice } from "./dom.js";
import { callGateway, encodeSketch } from "./api.js";
import { findLabelError, findSimilarLabel, normalizeLabel } from "./labels.js";

/** Sets up the form. `getKnownLabels` returns the labels that need no confirmation. */
export function initCorrections(pad, getKnownLabels) {
  const confirmedLabels = new Set();
  let added = null; // the last drawing that was added: { dataset, id, label, strokes }
  let isSubmitting = false;

  /** Returns whether the form is about the drawing that was last added. */
  const isRelabeling = () =>
    added?.dataset === $("dataset").value.trim() &&
    added.strokes.length === pad.strokes.length &&
    added.strokes.every((stroke, i) => stroke === pad.strokes[i]);

  function resetForm() {
    $("label-check").hidden = true;
    $("add").textContent = isRelabeling() ? "Relabel" : "Add";
  }

  function showStatus(text) {
    $("added-status").textContent = text;
    $("added").hidden = false;
    $("undo-add").hidden = !added;
    resetForm();
  }

  /** Wraps a handler so that only one of the form's calls runs at a time. */
  const runExclusively = (handler) => withErrorNotice(async () => {
    if (isSubmitting) return;
    isSubmitting = true;
    await handler().finally(() => (isSubmitting = false));
  });

  function checkDrawing() {
    if (pad.picture) throw new Error("A data set holds strokes, so a picture cannot be added.");
    if (!pad.strokes.length) throw new Error("Draw something first.");
  }

  async function addDrawing(dataset, label) {
    // Ingest returns no drawing number, so a later change selects the drawing by this id.
    const id = `page-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;
    const strokes = [...pad.strokes];
    const response = await callGateway("Ingest", { dataset, drawings: [{ sketch: encodeSketch(strokes), label, id }] });
    if (response.rejections.length) throw new Error(response.rejections[0].reason);
    added = Number(response.added) ? { dataset, id, label, strokes } : null;
    return added ? `Added to ${dataset} as ${label}.` : `${dataset} already has this drawing as ${label}.`;
  }

  async function relabelDrawing(dataset, label) {
    if (label === added.label) return `Added to ${dataset} as ${label}.`;
    const response = await callGateway("RelabelDrawings", { dataset, selection: { id: added.id }, label });
    const oldLabel = added.label;
    confirmedLabels.delete(oldLabel);
    added = Number(response.relabelled) ? { ...added, label } : null;
    if (!added && !Number(response.merged)) return addDrawing(dataset, label); // it was deleted meanwhile
    return `Relabelled from ${oldLabel} to ${label} in ${dataset}.`;
  }

  async function submitLabel(label) {
    checkDrawing();
    const status = await (isRelabeling() ? relabelDrawing : addDrawing)($("dataset").value.trim(), label);
    confirmedLabels.add(label);
    $("true-label").value = "";
    showStatus(status);
  }

  function askForConfirmation(label, knownLabels) {
    const suggestion = findSimilarLabel(label, knownLabels);
    $("label-question").textContent = `The model has no class “${label}”.${suggestion ? ` Did you mean “${suggestion}”?` : ""}`;
    Object.assign($("use-suggestion"), { hidden: !suggestion, textContent: `Use “${suggestion}”` });
    $("use-suggestion").onclick = runExclusively(() => submitLabel(suggestion));
    $("use-typed").textContent = `Keep “${label}”`;
    $("use-typed").onclick = runExclusively(() => submitLabel(label));
    $("label-check").hidden = false;
    $("label-check").scrollIntoView({ block: "nearest" });
  }

  $("correct").onsubmit = runExclusively(async () => {
    checkDrawing();
    const label = normalizeLabel($("true-label").value);
    if (findLabelError(label)) throw new Error(`The label ${findLabelError(label)}.`);
    if (!getKnownLabels().length) throw new Error("The model's labels have not loaded yet. Try again.");
    const knownLabels = [...getKnownLabels(), ...confirmedLabels];
    if (knownLabels.includes(label)) await submitLabel(label);
    else askForConfirmation(label, knownLabels);
  });
  $("undo-add").onclick = runExclusively(async () => {
    const { dataset, id, label } = added;
    await callGateway("DeleteDrawings", { dataset, selection: { id } });
    confirmedLabels.delete(label);
    added = null;
    showStatus(`Removed that drawing of ${label} from ${dataset}.`);
  });
  $("correct").oninput = resetForm;
  pad.addEventListener("change", resetForm);
}
