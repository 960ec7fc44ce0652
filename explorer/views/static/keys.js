// The keyboard. A key presses the button on screen that names it in `aria-keyshortcuts`.

import { around, findAll } from "./dom.js";
import { keepTabInside } from "./focus.js";

/** @type {Record<string, string>} */
const ZOOMS = { "+": "in", "=": "in", "-": "out", 0: "fit" };
/** @type {Record<string, [number, number]>} */
const PANS = { ArrowLeft: [40, 0], ArrowRight: [-40, 0], ArrowUp: [0, 40], ArrowDown: [0, -40] };
const TEXT_FIELDS = "input:not([type=checkbox]), textarea";

/**
 * @param {import("./areas.js").Areas} areas
 * @param {import("./panes.js").Panes} panes
 * @param {AbortSignal} signal Ends the listening.
 */
export function listenToKeys(areas, panes, signal) {
  /**
   * @param {KeyboardEvent} event
   * @returns {boolean} Whether a button has this key.
   */
  function pressButton(event) {
    if (event.key !== "Escape" && around(event, TEXT_FIELDS)) return false;
    const buttons = findAll(areas.dialog ?? areas.root, "button[aria-keyshortcuts]");
    const button = buttons.find((each) => each.getAttribute("aria-keyshortcuts") === event.key);
    if (button && around(event, "nav")) areas.root.focus(); // Its ring would look like the open tab.
    if (button && (!event.repeat || "repeats" in button.dataset)) button.click();
    return button !== undefined;
  }

  /**
   * @param {KeyboardEvent} event
   * @returns {boolean} Whether the key meant something.
   */
  function handle(event) {
    const { key } = event;
    const pane = around(event, ".rx-pane");
    const node = around(event, ".node");
    if (pressButton(event) || isHeldEnter(event)) return true;
    if (areas.dialog) return key === "Tab" && keepTabInside(areas.dialog, event.shiftKey);
    if (key === "Escape") {
      panes.toggleDetails(null);
    } else if (around(event, TEXT_FIELDS)) {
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
    const isOurs = around(event, ".rx") === areas.root || areas.root.matches(":popover-open");
    if (!isOurs || hasModifier(event)) return;
    event.stopPropagation();
    if (handle(event)) event.preventDefault();
  }

  /** @param {KeyboardEvent} event */
  function onKeyDownInFrame(event) {
    if (!hasModifier(event) && pressButton(event)) event.preventDefault();
  }

  // JupyterLab listens on the document, so only the window hears a key before it does.
  window.addEventListener("keydown", onKeyDown, { capture: true, signal });
  // A frame keeps its keys to itself, and has a new window after each load.
  areas.root.addEventListener(
    "load",
    ({ target }) => {
      if (!(target instanceof HTMLIFrameElement)) return;
      target.contentWindow?.addEventListener("keydown", onKeyDownInFrame, { capture: true });
    },
    { capture: true },
  );
}

/** @param {KeyboardEvent} event */
function hasModifier(event) {
  return event.ctrlKey || event.metaKey || event.altKey;
}

/** @param {KeyboardEvent} event The browser would press the button again, and decide what nobody has seen. */
function isHeldEnter(event) {
  return event.repeat && event.key === "Enter" && !around(event, "textarea, [data-repeats]");
}
