// Displays an answer: the score bars, each branch's top prediction, and the attention heat map.

import { $, createElement } from "./dom.js";

const FADE_DELAY_MS = 500; // guesses fade when a response is this late
const BRANCH_TITLES = { transformer: "Transformer says", tcn: "TCN says" };
export const formatPercent = (score) => `${(100 * score).toFixed(score < 0.1 ? 1 : 0)}%`;

/** Sets up the results panel, which shows only what is known of the pad's present content. */
export function initPredictions(pad, stream) {
  const bars = Array.from({ length: 5 }, () => createElement("li", {}, createElement("span"), createElement("span")));
  $("guesses").append(...bars);
  let heads = [];
  let shownAnswer;
  let fadeTimer = null;

  function renderHeatMap() {
    const selectedHeads = { ink: [], mean: heads }[$("color-mode").value] ?? [heads[$("color-mode").value]];
    const sums = selectedHeads[0]?.map((_, i) => selectedHeads.reduce((sum, head) => sum + head[i], 0)) ?? [];
    const [low, high] = [Math.min, Math.max].map((reducer) => sums.reduce((a, b) => reducer(a, b), sums[0]));
    pad.attention = sums.map((sum) => (sum - low) / (high - low || 1));
    $("legend").hidden = !sums.length;
    pad.render();
  }

  function formatVerdict(answer) {
    if (!answer) return pad.isEmpty ? "Nothing yet" : stream.failure ? "No guess" : "…";
    const [{ label }] = answer.predictions;
    if (answer.accepted) return label;
    if (!$("play").hidden) return `${label}?`; // in the game, a guess under the threshold counts
    return answer.scene ? "Several objects: try Board" : "None of these";
  }

  function renderVerdict() {
    const verdict = formatVerdict(shownAnswer);
    if ($("verdict").textContent !== verdict) $("verdict").textContent = verdict;
    $("verdict").className = shownAnswer?.accepted ? "" : "rejected";
  }

  function setFaded(isFaded) {
    clearTimeout(fadeTimer);
    fadeTimer = null;
    $("result").ariaBusy = isFaded && !pad.picture && Boolean(shownAnswer);
  }

  function scheduleFade() {
    fadeTimer ??= setTimeout(() => setFaded(stream.isPending), FADE_DELAY_MS);
  }

  function showResult({ answer, explanation, isCurrent = true }) {
    shownAnswer = answer;
    setFaded(false);
    if (stream.isPending) scheduleFade();
    renderVerdict();
    bars.forEach((bar, rank) => {
      const { label = "", score } = answer?.predictions[rank] ?? {};
      bar.style.setProperty("--score", `${100 * (score ?? 0)}%`);
      bar.firstChild.textContent = label;
      bar.lastChild.textContent = score === undefined ? "" : formatPercent(score);
    });
    if (!isCurrent) return;
    $("branches").replaceChildren(
      ...(explanation?.branches ?? []).flatMap(({ branch, predictions: [{ label, score }] }) => [
        createElement("dt", {}, BRANCH_TITLES[branch]),
        createElement("dd", {}, `${label} ${formatPercent(score)}`),
      ]),
    );
    heads = explanation?.heads.map((head) => head.attention) ?? [];
    for (let head = $("color-mode").length - 2; head < heads.length; head++) {
      $("color-mode").add(new Option(`Head ${head + 1}`, head));
    }
    renderHeatMap();
  }

  $("color-mode").onchange = renderHeatMap;
  addEventListener("tabchange", renderVerdict);
  let firstStroke;
  pad.addEventListener("move", () => {
    firstStroke = pad.strokes[0];
    renderVerdict();
  });
  pad.addEventListener("change", () => {
    // After a clear or an opened file, the guesses are those of another drawing.
    if (!firstStroke || firstStroke !== pad.strokes[0]) showResult(pad.picture ?? {});
    firstStroke = pad.strokes[0];
  });
  stream.addEventListener("prediction", ({ detail }) => pad.picture || showResult(detail));
  stream.addEventListener("failure", () => pad.picture || showResult({}));
  stream.addEventListener("pending", scheduleFade);
}
