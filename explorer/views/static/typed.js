// What the user has typed or unfolded in a region, which the kernel does not know and must not wipe out.

import { findAll } from "./dom.js";

/**
 * Replace a region's HTML. A field keeps its typed text, unless the kernel has changed the field's value.
 * @param {HTMLElement} region
 * @param {string} html
 */
export function replaceKeepingTyped(region, html) {
  const typed = new Map(fieldsOf(region).map((field) => [identity(field), field.value]));
  const unfolded = findAll(region, "details[data-name][open]").map((details) => details.dataset.name);
  region.innerHTML = html;
  for (const field of fieldsOf(region)) field.value = typed.get(identity(field)) ?? field.value;
  for (const details of findAll(region, "details[data-name]")) {
    if (unfolded.includes(details.dataset.name)) details.setAttribute("open", "");
  }
}

/** @param {HTMLElement} region A live form is left out, since the kernel hears of all that is typed there. */
function fieldsOf(region) {
  const selector = "form:not([data-live]) input[aria-label]";
  return /** @type {HTMLInputElement[]} */ (findAll(region, selector));
}

/** @param {HTMLInputElement} field */
function identity(field) {
  return JSON.stringify([field.getAttribute("aria-label"), field.defaultValue]);
}
