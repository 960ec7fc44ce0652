// Filling the whole window. As a popover the explorer lies over all of the page, and yet stays in its cell.

import { around } from "./dom.js";

export class WholeWindow {
  #root;
  #model;

  /**
   * @param {HTMLElement} root
   * @param {import("./connection.js").Model} model
   * @param {AbortSignal} signal Aborted when the view is removed.
   */
  constructor(root, model, signal) {
    this.#root = root;
    this.#model = model;
    root.addEventListener("click", (event) => {
      if (around(event, "[data-window]")) this.#choose(!this.isOn);
    });
    document.addEventListener("focusin", (event) => this.#holdFocus(event), { signal });

    // A popover can open only once it is in the page. JupyterLab also takes a cell out and puts it back.
    const observer = new ResizeObserver(() => {
      if (root.isConnected && model.get("_fills_window") && !document.querySelector(".rx:popover-open")) {
        this.#open();
      }
    });
    observer.observe(root);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  get isOn() {
    return this.#root.matches(":popover-open");
  }

  /** @param {boolean} fillsWindow The kernel keeps this, so that a reload shows the same. */
  #choose(fillsWindow) {
    this.#model.set("_fills_window", fillsWindow);
    this.#model.save_changes();
    if (fillsWindow) {
      this.#open();
    } else {
      this.#root.popover = null;
      this.#root.scrollIntoView({ block: "nearest" });
    }
  }

  #open() {
    this.#root.popover = "manual";
    this.#root.showPopover();
    this.#root.focus();
  }

  /** @param {FocusEvent} event JupyterLab focuses its first cell when it likes, which nobody could see. */
  #holdFocus(event) {
    if (!this.isOn || around(event, ".rx") === this.#root) return;
    if (around(event, ".jp-Dialog")) {
      this.#choose(false); // JupyterLab has a question, and would wait for ever behind the explorer.
    } else {
      this.#root.focus();
    }
  }
}
