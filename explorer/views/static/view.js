// One view of the explorer. The kernel renders the HTML; this puts it in place and sends actions back.

import { Areas } from "./areas.js";
import { BusySign } from "./busy.js";
import { Connection } from "./connection.js";
import { listenToControls } from "./controls.js";
import { listenForCopying } from "./copying.js";
import { around, download, find, findAll } from "./dom.js";
import { focusDialog, focusSuccessor } from "./focus.js";
import { watchKernel } from "./kernel.js";
import { KeysAhead, listenToKeys } from "./keys.js";
import { NetronFrame } from "./netron.js";
import { Panes } from "./panes.js";
import { WholeWindow } from "./window.js";

export class View {
  #model;
  #connection;
  #areas = new Areas();
  #busySign = new BusySign(this.#areas.root);
  #panes;
  #netron;
  #keysAhead = new KeysAhead(
    this.#areas,
    () => this.#connection.isWaiting,
    () => this.#showBusy(),
  );
  #isClicking = false;

  /**
   * @param {import("./connection.js").Model} model
   * @param {HTMLElement} parent
   * @param {AbortSignal} signal Aborted when the view is removed.
   */
  constructor(model, parent, signal) {
    const areas = this.#areas;
    const send = this.#send.bind(this);
    parent.append(areas.root);
    this.#model = model;
    this.#connection = new Connection(model);
    this.#panes = new Panes(areas.get("stage"), signal);
    this.#netron = new NetronFrame(find(areas.root, "iframe"), send, (text) => areas.showError(text), signal);
    listenToControls(areas.root, send);
    // A live form may show what the kernel has refused or cleared since, although its HTML is as before.
    areas.root.addEventListener("input", (event) => {
      const name = around(event, "[data-live]")?.closest("[data-area]")?.getAttribute("data-area");
      if (name) areas.forget(name);
    });
    listenForCopying(areas.root);
    listenToKeys(areas, this.#panes, this.#keysAhead, signal);
    this.#holdUpdatesDuringClicks(signal);
    hideStill(areas.root, signal);
    new WholeWindow(areas.root, model, signal);
    const manager = /** @type {import("./restore.js").WidgetManager | undefined} */ (model.widget_manager);
    watchKernel(manager?.kernel, (link) => this.#showLink(link), signal);
    model.on("msg:custom", (message, [data]) => {
      this.#receive(message, /** @type {DataView<ArrayBuffer>} */ (data));
    });
    model.on("change:_areas", () => this.update());
    model.on("change:_busy", () => this.#showBusy());
  }

  /** A button that is replaced between the press and the release would get no click. */
  #holdUpdatesDuringClicks(/** @type {AbortSignal} */ signal) {
    this.#areas.root.addEventListener("pointerdown", (event) => {
      this.#isClicking = event.button === 0 && around(event, "button, summary") !== null;
    });
    const release = () => {
      if (!this.#isClicking) return;
      this.#isClicking = false;
      setTimeout(() => this.update());
    };
    for (const type of ["pointerup", "pointercancel"]) window.addEventListener(type, release, { signal });
  }

  /** Show what the kernel last sent. */
  update() {
    if (this.#isClicking) return;
    const areas = this.#areas;
    const { answered = "", ahead = "", ...htmlByArea } = this.#model.get("_areas");
    const focused = areas.root.contains(document.activeElement) ? document.activeElement : null;
    this.#connection.acknowledge(answered);

    const dialogBefore = areas.dialog?.ariaLabel;
    const changed = new Set();
    for (const [name, html] of Object.entries(htmlByArea)) {
      if (!this.#isAheadOfKernel(name, focused) && areas.put(name, html)) changed.add(name);
    }
    if (changed.has("stage")) this.#showStage();
    if (changed.has("side")) areas.revealCurrentRow();
    areas.arrange();
    areas.prepare(ahead);

    const isNewDialog = areas.dialog?.ariaLabel !== dialogBefore;
    if (focused && areas.dialog && isNewDialog) {
      focusDialog(areas.dialog);
    } else if (focused && !focused.isConnected) {
      focusSuccessor(areas.root, focused);
    }
    this.#keysAhead.pressNext();
    this.#showBusy();
  }

  /**
   * Whether an area shows something newer than the kernel knows: typed text, or a step that is unanswered.
   * @param {string} name
   * @param {Element | null} focused
   */
  #isAheadOfKernel(name, focused) {
    if (name === "tools") return focused?.matches('[data-area="tools"] input[type=search]') ?? false;
    return name === "stage" && this.#connection.isWaiting;
  }

  /** The stage holds diagrams, or a marker that asks for Netron in its place. */
  #showStage() {
    const stage = this.#areas.get("stage");
    const [marker] = findAll(stage, "[data-netron]");
    this.#panes.adopt();
    stage.hidden = Boolean(marker);
    if (marker) {
      this.#netron.show(marker.dataset.netron ?? "", JSON.parse(marker.dataset.focus ?? "null"));
    } else {
      this.#netron.hide();
    }
  }

  /** @param {import("./kernel.js").Link} link */
  #showLink(link) {
    this.#areas.showLink(link);
    this.#showBusy();
  }

  #showBusy() {
    const { isConnected } = this.#areas;
    this.#busySign.update(
      isConnected && this.#connection.isWaiting,
      isConnected ? this.#model.get("_busy") : "",
      this.#keysAhead.keys,
    );
  }

  /**
   * @param {string} action
   * @param {Record<string, unknown>} fields
   */
  #send(action, fields = {}) {
    if (!this.#areas.isConnected) return;
    // The next match's diagrams were sent ahead, so a step shows without waiting for the kernel.
    const { ahead } = this.#model.get("_areas");
    if (action === "review.step" && fields.by === 1 && ahead && !this.#connection.isWaiting) {
      this.#areas.put("stage", ahead);
      this.#panes.adopt();
    }
    this.#connection.send(action, fields);
    this.#showBusy();
  }

  /**
   * @param {{kind: string, key?: string, name: string}} message
   * @param {DataView<ArrayBuffer>} data
   */
  #receive(message, data) {
    if (message.kind !== "download") {
      this.#netron.receive(message, data);
    } else if (this.#connection.isWaiting) {
      // Every view gets the file, and only the one that asked saves it.
      download(message.name, new Blob([data]));
    }
  }
}

/**
 * The cell's next output is a still picture, for when there is no kernel. The style sheet hides it after an
 * output that is marked live. The view is not in its output yet, and gets a size once it is.
 * @param {HTMLElement} root
 * @param {AbortSignal} signal
 */
function hideStill(root, signal) {
  const observer = new ResizeObserver(() => root.closest(".jp-OutputArea-child")?.classList.add("rx-live"));
  observer.observe(root);
  signal.addEventListener("abort", () => observer.disconnect());
}
