// The Review tab: a data set's likely wrong labels and near-duplicates, to keep, relabel or delete.

import { $, createElement, formatCount } from "./dom.js";
import { callGateway, decodeSketch } from "./api.js";
import { findLabelError, normalizeLabel } from "./labels.js";
import { createThumbnail } from "./rendering.js";

const CARDS_PER_PAGE = 24;

export function initReview() {
  const setStatus = (text, isError = false) =>
    Object.assign($("review-status"), { textContent: text, className: isError ? "small error" : "small" });

  /** Wraps a handler so that `button` is disabled while it runs, and its error is shown. */
  const runWithButton = (button, handler) => async (event) => {
    event.preventDefault();
    if (button.disabled) return;
    button.disabled = true;
    await handler().catch((error) => setStatus(error.message, true));
    button.disabled = false;
  };

  async function listDatasets() {
    const names = await fetchAllPages("ListDatasets", {}, "datasets");
    const selected = $("review-dataset").value;
    $("review-dataset").replaceChildren(...names.map((name) => new Option(name, name, false, name === selected)));
    if (!$("findings").children.length) setStatus(names.length ? "" : "The server has no data set yet.");
  }

  function createSection(title, findings, review) {
    const list = createElement("ul");
    const moreButton = createElement("button", {}, "Show more");
    async function showNextPage() {
      const page = findings.slice(list.children.length, list.children.length + CARDS_PER_PAGE);
      const numbers = page.flatMap(({ number, duplicateOf }) => [number, duplicateOf]);
      const request = { dataset: review.dataset, selection: { numbers } };
      const drawings = new Map((await fetchAllPages("ListDrawings", request, "drawings")).map(({ number, drawing }) => [number, drawing]));
      list.append(...page.map((finding) => createCard(finding, drawings, review)));
      moreButton.hidden = list.children.length === findings.length;
    }
    moreButton.onclick = runWithButton(moreButton, showNextPage);
    const section = createElement("section", {}, createElement("h3", {}, title), list, moreButton);
    return showNextPage().then(() => section);
  }

  async function runReview() {
    if (!$("review-dataset").value) await listDatasets();
    const dataset = $("review-dataset").value;
    if (!dataset) return;
    $("findings").replaceChildren();
    const { counts } = await callGateway("CountDrawings", { dataset });
    const review = { dataset, labels: new Set(Object.keys(counts)), deletedNumbers: new Set() };
    $("review-labels").replaceChildren(...[...review.labels].sort().map((label) => new Option(label)));
    setStatus(`Reviewing ${dataset}…`);
    const { drawingCount, wrongLabels, duplicates } = await callGateway("ReviewDataset", { dataset, model: $("review-model").value });
    const lists = [["Labels to check, likeliest errors first", wrongLabels], ["Near-duplicates", duplicates]];
    const sections = lists.filter(([, findings]) => findings.length).map(([title, findings]) => createSection(title, findings, review));
    $("findings").replaceChildren(...(await Promise.all(sections)));
    const duplicateCount = [...wrongLabels, ...duplicates].filter(({ duplicateOf }) => Number(duplicateOf)).length;
    setStatus(
      `${dataset}: ${formatCount(Number(drawingCount), "drawing")}, ` +
        `${formatCount(wrongLabels.length, "label")} to check, ${formatCount(duplicateCount, "near-duplicate")}.`,
    );
  }

  $("review-form").onsubmit = runWithButton($("run-review"), runReview);
  addEventListener("tabchange", () => $("review").hidden || listDatasets().catch((error) => setStatus(error.message, true)));
}

async function fetchAllPages(method, request, field) {
  const items = [];
  let pageToken = "";
  do {
    const response = await callGateway(method, { ...request, pageToken });
    items.push(...response[field]);
    pageToken = response.nextPageToken;
  } while (pageToken);
  return items;
}

function createFigure(drawing, caption) {
  const thumbnail = createThumbnail(drawing ? decodeSketch(drawing.sketch) : []);
  Object.assign(thumbnail, { role: "img", ariaLabel: `Drawing ${caption}` });
  return createElement("figure", {}, thumbnail, createElement("figcaption", { className: "small", title: caption }, caption));
}

/** Returns a finding's card. It keeps its position once decided, so no other card moves under the pointer. */
function createCard(finding, drawings, { dataset, labels, deletedNumbers }) {
  const { number, key, label, suggestedLabel, confidence, duplicateOf, similarity } = finding;
  const original = drawings.get(duplicateOf);
  const figures = [createFigure(drawings.get(number), `${number}: ${label}`)];
  if (original) figures.push(createFigure(original, `${duplicateOf}: ${original.label}`));
  const reasons = [
    suggestedLabel && `${Math.floor(100 * confidence)}% likely to be ${suggestedLabel}.`,
    original && `${Math.round(100 * similarity)}% similar to ${duplicateOf}.`,
  ];
  const reason = createElement("p", {}, reasons.filter(Boolean).join(" "));
  const outcome = createElement("p", { role: "status", tabIndex: -1 });
  const input = createElement("input", { value: suggestedLabel, ariaLabel: "New label", placeholder: "New label", required: true, autocomplete: "off" });
  input.setAttribute("list", "review-labels");
  const createButton = (text, onclick) => createElement("button", { type: "button", onclick }, text);
  const actions = createElement(
    "form",
    { onsubmit: relabelDrawing },
    input,
    createButton("Keep", () => sendDecision({ action: "ACTION_KEEP" }, "Kept.")),
    createElement("button", {}, "Relabel"),
    createButton("Delete", deleteDrawing),
  );
  const controls = createElement("fieldset", {}, actions);
  controls.dataset.singleClick = "";
  const card = createElement("li", {}, createElement("div", {}, ...figures), reason, outcome, controls);

  function showOutcome(text, className = "") {
    Object.assign(outcome, { textContent: text, className });
  }

  function finishCard(text) {
    controls.remove();
    card.className = "decided";
    showOutcome(text);
  }

  function askForConfirmation(question, buttonText, confirm) {
    const cancelButton = createButton("Cancel", () => {
      showOutcome("");
      controls.replaceChildren(actions);
      input.focus();
    });
    showOutcome(question, "error");
    controls.replaceChildren(createButton(buttonText, confirm), cancelButton);
    cancelButton.focus();
  }

  /** Resolves to whether the server applied the decision. */
  async function sendDecision(fields, successText, allowNewLabels = false) {
    controls.disabled = true;
    try {
      const decisions = [{ number, key, duplicateOf, ...fields }];
      const { merged, unchanged } = await callGateway("ApplyDecisions", { dataset, decisions, allowNewLabels });
      if (Number(merged)) deletedNumbers.add(number);
      if (Number(unchanged)) finishCard("It was already changed or deleted.");
      else finishCard(Number(merged) ? `Dropped: the data set has it as ${fields.label}.` : successText);
      outcome.focus({ preventScroll: true });
      return true;
    } catch (error) {
      showOutcome(error.message, "error");
      controls.replaceChildren(actions);
      controls.disabled = false;
      return false;
    }
  }

  function relabelDrawing(event) {
    event.preventDefault();
    const newLabel = normalizeLabel(input.value);
    if (findLabelError(newLabel)) return showOutcome(`The label ${findLabelError(newLabel)}.`, "error");
    if (newLabel === label) return sendDecision({ action: "ACTION_KEEP" }, "Kept.");
    async function sendLabel() {
      if (await sendDecision({ action: "ACTION_RELABEL", label: newLabel }, `Relabelled as ${newLabel}.`, true)) labels.add(newLabel);
    }
    if (labels.has(newLabel)) sendLabel();
    else askForConfirmation(`The data set has no label “${newLabel}”.`, "Add the label", sendLabel);
  }

  function deleteDrawing() {
    const isLastOfPair = deletedNumbers.has(duplicateOf);
    const question = isLastOfPair ? `${duplicateOf} is already deleted. Delete this one too?` : "A deletion cannot be undone.";
    askForConfirmation(question, "Confirm deletion", async () => {
      const fields = { action: "ACTION_DELETE", ...(isLastOfPair && { duplicateOf: 0 }) };
      if (await sendDecision(fields, "Deleted.")) deletedNumbers.add(number);
    });
  }

  if (!drawings.has(number)) finishCard("It was already deleted.");
  return card;
}
