// What the user has typed or unfolded in a region, which the kernel does not know and must not wipe out.

import { findAll } from "./dom.js";

/**
 * Replace a region's content. A field keeps its typed text, unless the kernel has changed the field's value.
 * @param {HTMLElement} region
 * @param {DocumentFragment} content
 */
export function replaceKeepingTyped(region, content) {
  const typed = new Map(fieldsOf(region).map((field) => [identity(field), field.value]));
  const unfolded = findAll(region, "details[data-name][open]").map((details) => details.dataset.name);
  region.replaceChildren(content);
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
