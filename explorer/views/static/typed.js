// What the user has typed, unfolded or scrolled in an area, which the kernel does not know and must not wipe out.

import { findAll } from "./dom.js";

/**
 * Replace an area's content. A field keeps its typed text, unless the kernel has changed the field's value.
 * @param {HTMLElement} area
 * @param {DocumentFragment} content
 */
export function replaceKeepingTyped(area, content) {
  const typed = new Map(fieldsOf(area).map((field) => [identity(field), field.value]));
  const unfolded = findAll(area, "details[data-name][open]").map((details) => details.dataset.name);
  const scrolled = area.querySelector("[data-scrolls]")?.scrollTop ?? 0;
  area.replaceChildren(content);
  if (scrolled) area.querySelector("[data-scrolls]")?.scrollTo(0, scrolled);
  for (const field of fieldsOf(area)) field.value = typed.get(identity(field)) ?? field.value;
  for (const details of findAll(area, "details[data-name]")) {
    if (unfolded.includes(details.dataset.name)) details.setAttribute("open", "");
  }
}

/** @param {HTMLElement} area A live form is left out, since the kernel hears of all that is typed there. */
function fieldsOf(area) {
  const selector = "form:not([data-live]) input[aria-label]";
  return /** @type {HTMLInputElement[]} */ (findAll(area, selector));
}

/** @param {HTMLInputElement} field */
function identity(field) {
  return JSON.stringify([field.getAttribute("aria-label"), field.defaultValue]);
}
