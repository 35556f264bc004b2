// The tabs, and the updating of a tab's panel from the server.

import { $, showNotice } from "./dom.js";

/** Sets up the tabs. The window receives "tabchange" after each switch. */
export function initTabs() {
  const tabs = [...document.querySelectorAll("[role=tab]")];
  for (const tab of tabs) {
    tab.onclick = () => {
      if (tab.ariaSelected === "true") return;
      for (const other of tabs) {
        other.ariaSelected = other === tab;
        $(other.getAttribute("aria-controls")).hidden = other !== tab;
      }
      dispatchEvent(new Event("tabchange"));
    };
    tab.onkeydown = ({ key }) => {
      const visibleTabs = tabs.filter((other) => !other.hidden);
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (step) visibleTabs.at((visibleTabs.indexOf(tab) + step) % visibleTabs.length).focus();
    };
  }
}

/**
 * Calls `render` with the result of `fetchResult` whenever the pad changes while `panel` is visible,
 * and with null when there is no current result. One fetch runs at a time, and the next is for the
 * newest drawing. Returns a function that forces an update.
 */
export function keepPanelCurrent(panel, pad, stream, fetchResult, render) {
  let isStale = false;
  const canHaveResult = () => !panel.hidden && !pad.isEmpty && !stream.failure;

  async function refresh() {
    isStale = true;
    if (!canHaveResult()) return render(null);
    if (panel.ariaBusy === "true") return;
    panel.ariaBusy = true;
    while (isStale && canHaveResult()) {
      isStale = false;
      const result = await fetchResult().catch((error) => {
        if (!stream.failure) showNotice(error.message, { isError: true });
        return null;
      });
      render(canHaveResult() ? result : null);
    }
    panel.ariaBusy = false;
  }

  addEventListener("tabchange", refresh);
  pad.addEventListener("change", refresh);
  for (const type of ["failure", "recovery"]) stream.addEventListener(type, refresh);
  return refresh;
}
