// Keeping the keyboard's place while regions are replaced.

import { find, findAll } from "./dom.js";

const CONTROLS = ":is(button, input, select, textarea, summary, [tabindex]):not(:disabled)";

/** @param {Element} dialog */
export function focusDialog(dialog) {
  find(dialog, "input:not([type=hidden]), button").focus({ preventScroll: true });
}

/**
 * Focus the control that took the place of a removed one, or else the explorer itself.
 * @param {HTMLElement} root
 * @param {Element} removed
 */
export function focusSuccessor(root, removed) {
  const successor = findAll(root, CONTROLS).find((control) => identity(control) === identity(removed));
  (successor ?? root).focus({ preventScroll: true });
}

/** @param {Element} control */
function identity(control) {
  const attributes = ["name", "data-act", "aria-label"].map((name) => control.getAttribute(name));
  const value = control instanceof HTMLButtonElement ? control.value : "";
  return JSON.stringify([control.tagName, ...attributes, value]);
}
