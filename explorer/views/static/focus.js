// Keeping the keyboard's place while areas are replaced.

import { find, findAll } from "./dom.js";

const CONTROLS = ":is(button, input, select, textarea, summary, [tabindex]):not(:disabled)";

/** @param {Element} dialog */
export function focusDialog(dialog) {
  find(dialog, "input:not([type=hidden]), button").focus({ preventScroll: true });
}

/**
 * Let Tab go round inside a dialog.
 * @param {Element} dialog
 * @param {boolean} backwards
 * @returns {boolean} Whether the focus was moved. Otherwise the browser's own step stays inside.
 */
export function keepTabInside(dialog, backwards) {
  const controls = findAll(dialog, CONTROLS).filter((control) => control.checkVisibility());
  if (backwards) controls.reverse();
  if (dialog.contains(document.activeElement) && document.activeElement !== controls.at(-1)) return false;
  controls[0].focus();
  return true;
}

/**
 * Focus the control that took the place of a removed one, or else the explorer itself.
 * @param {HTMLElement} root
 * @param {Element} removed
 */
export function focusSuccessor(root, removed) {
  const successor = findAll(root, CONTROLS).find((control) => identity(control) === identity(removed));
  successor?.focus({ preventScroll: true });
  // One that is hidden, or behind a dialog, does not take it.
  if (document.activeElement !== successor) root.focus({ preventScroll: true });
}

/** @param {Element} control */
function identity(control) {
  const attributes = ["name", "data-act", "aria-keyshortcuts", "aria-label"].map((name) =>
    control.getAttribute(name),
  );
  const label = control.hasAttribute("aria-label") ? "" : control.getAttribute("data-with");
  return JSON.stringify([control.tagName, ...attributes, label]);
}
