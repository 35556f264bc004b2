// Undo and Clear, as buttons and as keyboard shortcuts.

import { $ } from "./dom.js";

export function initToolbar(pad) {
  function updateButtons() {
    $("clear").disabled = pad.isEmpty;
    $("hint").hidden = !pad.isEmpty;
    $("undo").disabled = !pad.canUndo;
    $("save").disabled = !pad.strokes.length;
  }
  for (const type of ["move", "change"]) pad.addEventListener(type, updateButtons);
  updateButtons();

  $("undo").onclick = () => pad.undo();
  $("clear").onclick = () => pad.replace();
  addEventListener("keydown", (event) => {
    if (event.target.matches("input:not([type=checkbox])") || !$("pad").checkVisibility()) return;
    if ((event.ctrlKey || event.metaKey) && event.key === "z") pad.undo();
    if (event.key === "Delete" || event.key === "Backspace") pad.replace();
  });
  $("pad").addEventListener("pointerdown", () => $("pad").focus({ preventScroll: true, focusVisible: false }));
}
