// The game: draw a random label before the time runs out.

import { $ } from "./dom.js";

const ROUND_SECONDS = 20;

/** Sets up the Play tab. `getLabels` returns the candidate words. */
export function initGame(pad, stream, getLabels) {
  let round = null;
  let [winCount, roundCount] = [0, 0];

  function stopRound() {
    clearInterval(round?.timer);
    round = null;
  }

  function showOutcome(headline, outcome) {
    stopRound();
    $("clock").textContent = headline;
    $("outcome").textContent = outcome;
    $("start").textContent = "Next word";
  }

  function scoreRound(isWon, outcome) {
    [winCount, roundCount] = [winCount + isWon, roundCount + 1];
    $("score").textContent = `${winCount} of ${roundCount} won`;
    $("prompt").className = isWon ? "won" : "";
    showOutcome(isWon ? "Got it!" : "Time is up", outcome);
  }

  const getElapsedSeconds = () => Math.min((performance.now() - round.startTime) / 1000, ROUND_SECONDS);

  function updateClock() {
    $("clock").textContent = `${Math.ceil(ROUND_SECONDS - getElapsedSeconds())} s`;
    if (getElapsedSeconds() < ROUND_SECONDS) return;
    // Only an answer for the final drawing loses the round, so an outage never does.
    clearInterval(round.timer);
    round.isTimeUp = true;
    stream.sendChanges();
  }

  $("start").onclick = () => {
    const labels = getLabels();
    if (!labels.length) return;
    stopRound();
    pad.replace();
    const word = labels[Math.floor(Math.random() * labels.length)];
    round = { word, startTime: performance.now(), timer: setInterval(updateClock, 100) };
    Object.assign($("prompt"), { hidden: false, className: "" });
    $("word").textContent = $("outcome").textContent = `Draw: ${word}`;
    $("start").textContent = "Skip";
    $("pad").focus();
    updateClock();
  };

  stream.addEventListener("prediction", ({ detail: { answer } }) => {
    if (!round) return;
    const { word, isTimeUp } = round;
    if (answer?.predictions[0].label === word) {
      scoreRound(true, `It saw “${word}” after ${getElapsedSeconds().toFixed(1)} seconds.`);
    } else if (!getLabels().includes(word)) {
      showOutcome("Not counted", `“${word}” is no longer among the classes, so this round does not count.`);
    } else if (isTimeUp && !stream.isPending) {
      scoreRound(false, answer ? `Its best guess was “${answer.predictions[0].label}”, not “${word}”.` : "Nothing was drawn.");
    }
  });
  stream.addEventListener("failure", () => {
    $("start").disabled = true;
    if (round) showOutcome("Not counted", "The server stopped answering, so this round does not count.");
  });
  stream.addEventListener("recovery", () => ($("start").disabled = false));

  addEventListener("tabchange", () => {
    if (round) $("outcome").textContent = "";
    stopRound();
    $("prompt").hidden = true;
    $("start").textContent = "Start";
  });
}
