// The Photos tab: the indexed photos that are nearest to the pad's content.

import { $, createElement } from "./dom.js";
import { encodeSketch, callGateway } from "./api.js";
import { keepPanelCurrent } from "./panels.js";

export function initPhotoSearch(pad, stream) {
  async function fetchMatches() {
    const drawing = pad.picture ? { picture: { content: pad.picture.content } } : { sketch: encodeSketch(pad.strokes) };
    if (!$("matches").children.length) $("searching").textContent = "Searching…";
    return (await callGateway("SearchPhotos", { ...drawing, thumbnails: true })).matches;
  }

  keepPanelCurrent($("photos"), pad, stream, fetchMatches, (matches) => {
    $("matches").replaceChildren(...(matches ?? []).map(createMatchItem));
    $("searching").textContent = pad.isEmpty ? "Draw something to search for." : "";
  });
}

function createMatchItem({ path, distance, thumbnail }) {
  const image = thumbnail
    ? createElement("img", { src: `data:image/jpeg;base64,${thumbnail}`, alt: path })
    : createElement("div", { className: "missing small" }, "Missing or unreadable");
  const caption = createElement("p", { className: "small" }, `${distance.toFixed(2)} ${path.split("/").at(-1)}`);
  return createElement("li", { title: path }, image, caption);
}
