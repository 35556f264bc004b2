const pad = document.getElementById("pad");
const verdict = document.getElementById("verdict");
const predictionList = document.getElementById("predictions");
const context = pad.getContext("2d");
const recognizerPromise = strokewise.Recognizer.load();

const strokes = [];
let activePointerId = null;
let isGuessStale = false;
let isGuessing = false;

function renderStrokes() {
  context.clearRect(0, 0, pad.width, pad.height);
  context.strokeStyle = getComputedStyle(pad).color;
  context.lineWidth = 8;
  context.lineCap = context.lineJoin = "round";
  for (const stroke of strokes) {
    context.beginPath();
    context.moveTo(...stroke[0]);
    for (const point of stroke) context.lineTo(...point);
    context.stroke();
  }
}

function renderAnswer(answer) {
  if (!answer) verdict.textContent = "Draw something";
  else verdict.textContent = answer.accepted ? answer.predictions[0].label : "Not sure yet";
  const items = (answer?.predictions ?? []).map(({ label, score }) => {
    const item = document.createElement("li");
    item.textContent = `${label} ${Math.round(100 * score)}%`;
    return item;
  });
  predictionList.replaceChildren(...items);
}

/** Classifies the latest drawing. One call runs at a time, so a fast pen builds no backlog. */
async function updateGuess() {
  isGuessStale = true;
  if (isGuessing) return;
  isGuessing = true;
  try {
    const recognizer = await recognizerPromise;
    while (isGuessStale) {
      isGuessStale = false;
      renderAnswer(strokes.length ? await recognizer.classify(strokes) : null);
    }
  } catch (error) {
    verdict.textContent = error.message;
  }
  isGuessing = false;
}

function handleChange() {
  renderStrokes();
  updateGuess();
}

function addPoint({ offsetX, offsetY }) {
  const scale = pad.width / pad.clientWidth;
  strokes.at(-1).push([offsetX * scale, offsetY * scale]);
  handleChange();
}

function truncateStrokes(strokeCount) {
  activePointerId = null;
  strokes.length = Math.max(strokeCount, 0);
  handleChange();
}

pad.onpointerdown = (event) => {
  if (!event.isPrimary || event.button !== 0) return;
  activePointerId = event.pointerId;
  pad.setPointerCapture(activePointerId);
  strokes.push([]);
  addPoint(event);
};
pad.onpointermove = (event) => {
  if (event.pointerId === activePointerId) addPoint(event);
};
pad.onpointerup = pad.onpointercancel = (event) => {
  if (event.pointerId === activePointerId) activePointerId = null;
};
document.getElementById("undo").onclick = () => truncateStrokes(strokes.length - 1);
document.getElementById("clear").onclick = () => truncateStrokes(0);
updateGuess();
