// The keyboard. A key presses the button on screen that names it in `aria-keyshortcuts`.

import { around, findAll } from "./dom.js";

/** @type {Record<string, string>} */
const ZOOMS = { "+": "in", "=": "in", "-": "out", 0: "fit" };
/** @type {Record<string, [number, number]>} */
const PANS = { ArrowLeft: [40, 0], ArrowRight: [-40, 0], ArrowUp: [0, 40], ArrowDown: [0, -40] };
const TEXT_FIELDS = "input:not([type=checkbox]), textarea, select";

/**
 * @param {import("./regions.js").Regions} regions
 * @param {import("./panes.js").Panes} panes
 * @param {AbortSignal} signal Ends the listening.
 */
export function listenToKeys(regions, panes, signal) {
  /**
   * @param {KeyboardEvent} event
   * @returns {boolean} Whether the key meant something.
   */
  function handle(event) {
    const { key } = event;
    const pane = around(event, ".rx-pane");
    const node = around(event, ".node");
    const isTyping = key !== "Escape" && around(event, TEXT_FIELDS);
    const button = findAll(regions.dialog ?? regions.root, "button[aria-keyshortcuts]").find(
      (each) => each.getAttribute("aria-keyshortcuts") === key,
    );
    if (button && !isTyping) {
      if (!event.repeat || "repeats" in button.dataset) button.click();
    } else if (key === "Escape") {
      panes.toggleDetails(null);
    } else if (regions.dialog || around(event, TEXT_FIELDS)) {
      return false;
    } else if (Object.hasOwn(ZOOMS, key)) {
      panes.zoom(ZOOMS[key]);
    } else if (pane && Object.hasOwn(PANS, key)) {
      panes.pan(pane, ...PANS[key]);
    } else if (node && (key === "Enter" || key === " ")) {
      panes.toggleDetails(node);
    } else {
      return false;
    }
    return true;
  }

  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    if (around(event, ".rx") !== regions.root || event.ctrlKey || event.metaKey || event.altKey) return;
    event.stopPropagation();
    if (handle(event)) event.preventDefault();
  }

  // JupyterLab listens on the document, so only the window hears a key before it does.
  window.addEventListener("keydown", onKeyDown, { capture: true, signal });
}
