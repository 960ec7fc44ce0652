// A button with `data-copies` puts a text field on the clipboard.

import { around, find } from "./dom.js";

/** @param {HTMLElement} root */
export function listenForCopying(root) {
  root.addEventListener("click", (event) => {
    const button = around(event, "button[data-copies]");
    if (!button) return;
    /** @type {HTMLTextAreaElement} */
    const field = find(root, button.dataset.copies ?? "");
    field.select();
    document.execCommand("copy"); // navigator.clipboard is missing where Jupyter is reached over plain HTTP.
    button.focus({ preventScroll: true });
  });
}
