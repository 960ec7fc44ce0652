// The keyboard. A key presses the button on screen that names it in `aria-keyshortcuts`.

import { around, findAll } from "./dom.js";
import { keepTabInside } from "./focus.js";

/** @type {Record<string, string>} */
const ZOOMS = { "+": "in", "=": "in", "-": "out", 0: "fit" };
/** @type {Record<string, [number, number]>} */
const PANS = { ArrowLeft: [40, 0], ArrowRight: [-40, 0], ArrowUp: [0, 40], ArrowDown: [0, -40] };
const MOST_KEYS_AHEAD = 8;
const TEXT_FIELDS = "input:not([type=checkbox]), textarea";

/** Keys that come before the kernel has answered. The buttons on screen are then still those of the last match. */
export class KeysAhead {
  /** @type {string[]} */
  keys = [];
  #areas;
  #isWaiting;
  #onChange;

  /**
   * @param {import("./areas.js").Areas} areas
   * @param {() => boolean} isWaiting
   * @param {() => void} onChange
   */
  constructor(areas, isWaiting, onChange) {
    this.#areas = areas;
    this.#isWaiting = isWaiting;
    this.#onChange = onChange;
  }

  /**
   * @param {KeyboardEvent} event
   * @param {HTMLElement | undefined} button That has this key now.
   * @returns {boolean} Whether the key has to wait.
   */
  holds(event, button) {
    const suitsAnyScreen = button && ("repeats" in button.dataset || !button.dataset.act);
    if (!this.#isWaiting() || (suitsAnyScreen && this.keys.length === 0)) return false;
    if (event.key === "Escape" && this.keys.length > 0) {
      this.keys = [];
    } else if (!button && !/^[a-z]$/i.test(event.key)) {
      return false;
    } else if (this.keys.length === MOST_KEYS_AHEAD) {
      this.#giveUp([event.key]);
    } else if (!event.repeat) {
      this.keys.push(event.key);
    }
    this.#onChange();
    return true;
  }

  /** Once the kernel has answered. A key is not pressed blindly where the screen has something to say first. */
  pressNext() {
    while (this.keys.length > 0 && !this.#isWaiting()) {
      const button = buttonFor(this.#areas, this.keys[0]);
      const asksFirst = this.#areas.dialog || this.#areas.get("banner").querySelector(".rx-error");
      if (asksFirst || !button || button.matches(":disabled, .rx-danger")) {
        this.#giveUp([]);
      } else {
        this.keys.shift();
        button.click();
      }
    }
  }

  /** @param {string[]} further */
  #giveUp(further) {
    const keys = [...this.keys.splice(0), ...further].join(" ");
    this.#areas.showError(`These keys came before the explorer was ready, and did nothing: ${keys}`);
  }
}

/**
 * @param {import("./areas.js").Areas} areas
 * @param {string} key
 */
function buttonFor(areas, key) {
  const buttons = findAll(areas.dialog ?? areas.root, "button[aria-keyshortcuts]");
  return buttons.find((each) => each.getAttribute("aria-keyshortcuts") === key);
}

/**
 * @param {import("./areas.js").Areas} areas
 * @param {import("./panes.js").Panes} panes
 * @param {KeysAhead} keysAhead
 * @param {AbortSignal} signal Ends the listening.
 */
export function listenToKeys(areas, panes, keysAhead, signal) {
  /**
   * @param {KeyboardEvent} event
   * @returns {boolean} Whether a button has this key.
   */
  function pressButton(event) {
    if (around(event, "input[type=search]") && (event.key === "Escape" || event.key === "Enter")) {
      around(event, "form")?.dispatchEvent(new SubmitEvent("submit", { bubbles: true, cancelable: true }));
      areas.root.focus({ preventScroll: true });
      return true;
    }
    if (event.key !== "Escape" && around(event, TEXT_FIELDS)) return false;
    const button = buttonFor(areas, event.key);
    if (button && around(event, "nav")) areas.root.focus(); // Its ring would look like the open tab.
    if (keysAhead.holds(event, button)) return true;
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
