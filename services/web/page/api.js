// The client of the gateway's JSON API, and its token handling.

import { $ } from "./dom.js";

const REQUIRED_SCOPES = {
  Ingest: "ingest", Teach: "admin", RelabelDrawings: "admin", DeleteDrawings: "admin",
  ListDatasets: "admin", CountDrawings: "admin", ListDrawings: "admin", ReviewDataset: "admin", ApplyDecisions: "admin",
};
const SLOW_CALL_MS = 1000;

/** Dispatches "slowcall" each `SLOW_CALL_MS` that a call waits for its response. */
export const apiEvents = new EventTarget();

export const getToken = (scope) =>
  sessionStorage.getItem(`token-${scope}`) ?? sessionStorage.getItem("token-classify") ?? "";

export const encodeSketch = (strokes) => ({
  xy: strokes.flat(2),
  strokeLengths: strokes.map((stroke) => stroke.length),
});

export function decodeSketch({ xy, strokeLengths }) {
  let offset = 0;
  return strokeLengths.map((length) => Array.from({ length }, () => [xy[offset++], xy[offset++]]));
}

/** Calls a gateway method, and prompts for a token as needed. Throws the server's error, or `signal`'s reason. */
export async function callGateway(method, request = {}, { signal } = {}) {
  const scope = REQUIRED_SCOPES[method] ?? "classify";
  for (;;) {
    const token = getToken(scope);
    const slowCallTimer = setInterval(() => apiEvents.dispatchEvent(new Event("slowcall")), SLOW_CALL_MS);
    const response = await fetch(`v1/${method}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: JSON.stringify(request),
      signal,
    }).catch(() => null);
    const body = await response?.json().catch(() => ({ error: `The server's ${response.status} response is not JSON.` }));
    clearInterval(slowCallTimer);
    signal?.throwIfAborted();
    if (!response) throw new Error("The server cannot be reached.");
    if (response.ok && !body.error) return body;
    const needsToken = response.status === 401 || (response.status === 403 && /token/.test(body.error));
    if (!needsToken || !(await promptForToken(scope, token))) throw new Error(body.error);
  }
}

/** Opens the token dialog, and resolves to whether the user entered a token. */
export function promptForToken(scope, rejectedToken) {
  const dialog = $("sign-in");
  $("token-prompt").textContent = `${rejectedToken ? "That token does not allow this. " : ""}The server needs a token with the ${scope} scope.`;
  $("token").value = dialog.returnValue = "";
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => {
    const handleClose = () => {
      if (dialog.returnValue) sessionStorage.setItem(`token-${scope}`, $("token").value.trim());
      resolve(Boolean(dialog.returnValue));
    };
    dialog.addEventListener("close", handleClose, { once: true });
  });
}
