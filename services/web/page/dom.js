// Shared DOM helpers. Text is never parsed as HTML.

export const $ = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Returns text such as "1 example" or "2 classes". */
export const formatCount = (count, noun, plural = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;

let hideTimer;

/** Shows `text` at the bottom of the screen, for a few seconds unless `isPersistent`. Empty text hides it. */
export function showNotice(text, { isError = false, isPersistent = false } = {}) {
  clearTimeout(hideTimer);
  Object.assign($("notice"), { textContent: text, hidden: !text, className: isError ? "error" : "" });
  if (text && !isPersistent) hideTimer = setTimeout(() => showNotice(""), isError ? 8000 : 3000);
}

/** Wraps an event handler so that its errors, other than a cancellation, are shown as a notice. */
export const withErrorNotice = (handler) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  try {
    await handler(event);
  } catch (error) {
    if (error.name !== "AbortError") showNotice(error.message, { isError: true });
  }
};

export function downloadFile(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Returns a file input's files and resets it, so that choosing the same file again is a change. */
export function takeFiles(input) {
  const files = [...input.files];
  input.value = "";
  return files;
}
