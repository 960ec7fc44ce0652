// The Model tab: it asks the kernel for Netron and for the model, and shows them in a frame.

import { NetronPage } from "./netron-page.js";

export class NetronFrame {
  #frame;
  #send;
  #onError;
  /** @type {import("./netron-page.js").Files | null} */
  #files = null;
  /** @type {NetronPage | null} */
  #page = null;
  /** @type {string | null} The kernel's key for the model that was last asked for. */
  #wantedKey = null;
  /** @type {string | null} */
  #nodeName = null;
  #queue = Promise.resolve();

  /**
   * @param {HTMLIFrameElement} frame
   * @param {import("./connection.js").Send} send
   * @param {(text: string) => void} showError
   * @param {AbortSignal} signal Aborted when the view is removed.
   */
  constructor(frame, send, showError, signal) {
    this.#frame = frame;
    this.#send = send;
    this.#onError = (/** @type {Error} */ error) => showError(`Netron failed: ${error.message}`);
    const themes = new MutationObserver(() => this.#page?.followJupyterTheme());
    themes.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });
    signal.addEventListener("abort", () => {
      themes.disconnect();
      this.#page?.layout.close();
    });
  }

  /**
   * @param {string} key Changes whenever the model does.
   * @param {string | null} nodeName The node to mark.
   */
  show(key, nodeName) {
    this.#frame.hidden = false;
    this.#nodeName = nodeName;
    if (key === this.#wantedKey) {
      this.#enqueue(() => this.#mark());
    } else {
      this.#request(key);
    }
  }

  hide() {
    if (document.activeElement === this.#frame) this.#explorer()?.focus({ preventScroll: true });
    this.#frame.hidden = true;
    if (this.#frame.dataset.loaded !== this.#wantedKey) this.#want(null);
  }

  /**
   * @param {{kind: string, key?: string}} message
   * @param {DataView<ArrayBuffer>} data
   */
  receive({ kind, key }, data) {
    if (kind === "program") {
      this.#files = JSON.parse(new TextDecoder().decode(data));
    } else if (key === this.#wantedKey) {
      this.#enqueue(() => this.#open(key, data));
    }
  }

  /** @param {string | null} key Any layout that is still running is for another model. */
  #want(key) {
    this.#wantedKey = key;
    this.#page?.layout.abandon();
    delete this.#frame.dataset.loaded;
  }

  /** @param {string} key */
  #request(key) {
    this.#want(key);
    this.#send("model.send", { key, needs_program: !this.#files });
  }

  /** @param {() => void | Promise<void>} step Netron can do only one thing at a time. */
  #enqueue(step) {
    this.#queue = this.#queue.then(step).catch(this.#onError);
  }

  /**
   * @param {string} key
   * @param {DataView<ArrayBuffer>} model
   */
  async #open(key, model) {
    if (key !== this.#wantedKey) return;
    // In a hidden frame the layout would be garbled, so the model is asked for again when it shows.
    if (!this.#frame.offsetWidth) {
      this.#wantedKey = null;
      return;
    }
    if (!this.#page?.livesIn(this.#frame)) {
      if (!this.#files) throw new Error("its files have not arrived");
      this.#page?.layout.close();
      this.#page = await NetronPage.start(this.#frame, this.#files, this.#onError);
      this.#page.onNodeClick((label) => this.#send("model.click", { label }));
      this.#frame.onload = () => {
        if (this.#wantedKey) this.#request(this.#wantedKey);
      };
    }
    this.#page.followJupyterTheme();
    await this.#page.open(model);
    if (key !== this.#wantedKey) return;
    this.#frame.dataset.loaded = key;
    this.#mark();
  }

  #explorer() {
    return /** @type {HTMLElement | null} */ (this.#frame.closest(".rx"));
  }

  /** For its arrows and its search. It is taken only from the explorer itself or from the tab's button. */
  #takeKeyboard() {
    const focused = document.activeElement;
    const isIdle =
      focused === this.#explorer() || (this.#explorer()?.contains(focused) && focused?.closest("nav"));
    if (isIdle && !this.#frame.hidden) this.#page?.focus();
  }

  #mark() {
    this.#takeKeyboard();
    this.#page?.selectNode(this.#nodeName);
  }
}
