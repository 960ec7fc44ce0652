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
  const attributes = ["name", "data-act", "aria-keyshortcuts", "aria-label"].map((name) =>
    control.getAttribute(name),
  );
  const label = control.hasAttribute("aria-label") ? "" : control.getAttribute("data-with");
  return JSON.stringify([control.tagName, ...attributes, label]);
}
