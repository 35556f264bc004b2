// The Board tab: labelled boxes around the pad's objects, and clean shapes in place of rough ones.

import { $, createElement } from "./dom.js";
import { callGateway, decodeSketch, encodeSketch } from "./api.js";
import { keepPanelCurrent } from "./panels.js";
import { formatPercent } from "./predictions.js";

export function initBoard(pad, stream) {
  let objects = []; // each holds its strokes themselves, so an edit cannot shift its indices

  function renderObjects() {
    const padStrokes = new Set(pad.strokes);
    objects = objects.filter(({ strokes }) => strokes.every((stroke) => padStrokes.has(stroke)));
    const items = objects.map(({ strokes, box, answer, shape }) => {
      const [{ label, score }] = answer.predictions;
      const outline = shape && $("snap").checked ? decodeSketch(shape.outline) : null;
      const name = outline ? shape.kind : answer.accepted ? label : `${label}?`;
      return { strokes, box, outline, name, detail: outline ? "snapped" : formatPercent(score) };
    });
    pad.objects = $("board").hidden ? null : items;
    pad.render();
    $("objects").replaceChildren(
      ...items.map(({ name, detail }) =>
        createElement("li", {}, createElement("span", {}, name), createElement("span", { className: "small" }, detail)),
      ),
    );
    $("board-hint").hidden = items.length > 0;
  }

  async function fetchObjects() {
    const strokes = pad.strokes.slice(0, pad.isPenDown ? -1 : undefined);
    if (!strokes.length) return [];
    const request = { sketch: encodeSketch(strokes), groups: pad.getGroups(strokes), topK: 1, model: $("board-model").value };
    const response = await callGateway("ClassifyBoard", request);
    return response.objects.map((object) => ({ ...object, strokes: object.strokes.map((i) => strokes[i]) }));
  }

  const refresh = keepPanelCurrent($("board"), pad, stream, fetchObjects, (newObjects) => {
    objects = newObjects ?? [];
    renderObjects();
  });
  pad.addEventListener("change", renderObjects);
  $("snap").onchange = renderObjects;
  $("board-model").onchange = refresh;
}
