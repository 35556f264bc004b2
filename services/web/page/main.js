// The entry point: wires the page's modules together.

import { callGateway } from "./api.js";
import { initBoard } from "./board.js";
import { initCorrections } from "./corrections.js";
import { $, withErrorNotice } from "./dom.js";
import { initFiles } from "./files.js";
import { initGame } from "./game.js";
import { initModelLabels } from "./labels.js";
import { Pad } from "./pad.js";
import { initTabs } from "./panels.js";
import { initPhotoSearch } from "./photos.js";
import { initPredictions } from "./predictions.js";
import { initReview } from "./review.js";
import { DrawStream } from "./stream.js";
import { initTeaching } from "./teaching.js";
import { initToolbar } from "./toolbar.js";

const pad = new Pad($("pad"));
const stream = new DrawStream(pad);
const getModelLabels = initModelLabels(stream);
const selectActiveLabels = initTeaching(pad, stream);
const getActiveLabels = () => selectActiveLabels(getModelLabels());

initTabs();
initToolbar(pad);
initFiles(pad);
initPredictions(pad, stream);
initCorrections(pad, () => [...getModelLabels(), ...getActiveLabels()]);
initBoard(pad, stream);
initGame(pad, stream, getActiveLabels);
initPhotoSearch(pad, stream);
initReview();

for (const type of ["failure", "recovery"]) {
  stream.addEventListener(type, () => Object.assign($("warning"), { textContent: stream.failure, hidden: !stream.failure }));
}

// The second click of a double click would act on the result of the first.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("[data-single-click]")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

const updatePhotosTab = withErrorNotice(async () => ($("tab-photos").hidden = !(await callGateway("CountPhotos")).count));
stream.addEventListener("recovery", updatePhotosTab);
stream.addEventListener("prediction", updatePhotosTab, { once: true });
stream.connect();
