// The explorer's layout: named areas, each filled with HTML from the kernel.

import { find, findAll } from "./dom.js";
import { replaceKeepingTyped } from "./typed.js";

const LAYOUT = `
  <header data-area="header"></header>
  <p class="rx-lost" role="alert" hidden>
    <span></span> <button class="rx-in-window" data-window>Go to the notebook</button>
  </p>
  <div data-area="banner"></div>
  <div class="rx-below-banner">
    <div class="rx-body">
      <aside aria-label="Sites"><div data-area="tools"></div><div data-area="side"></div></aside>
      <div class="rx-main">
        <div data-area="intro"></div>
        <div data-area="stage"></div>
        <iframe class="rx-netron" title="The whole model, in Netron"></iframe>
        <div data-area="evidence" aria-live="polite"></div>
        <div data-area="foot"></div>
      </div>
    </div>
    <div data-area="dialog"></div>
  </div>
  <div class="rx-busy" role="status"></div>`;

const WITHOUT_KERNEL = {
  connected: "",
  unreachable: "The connection to the kernel is lost. The explorer goes on when it is back.",
  gone: "The kernel was restarted or stopped. Your decisions are saved: run this cell again, and press Resume.",
};

/** @param {string} html */
function parse(html) {
  const holder = document.createElement("div");
  holder.innerHTML = html;
  const content = document.createDocumentFragment();
  content.append(...holder.childNodes);
  return content;
}

export class Areas {
  /** @type {import("./kernel.js").Link} */
  #link = "connected";
  root = document.createElement("section");
  /** @type {Map<string, string>} */
  #shown = new Map();
  /** @type {{html: string, content: DocumentFragment} | null} */
  #prepared = null;

  constructor() {
    this.root.className = "rx";
    this.root.tabIndex = 0;
    this.root.setAttribute("aria-label", "ONNX rewrite explorer");
    this.root.dataset.lmSuppressShortcuts = "true";
    this.root.innerHTML = LAYOUT;
  }

  /** @param {string} name */
  get(name) {
    return find(this.root, `[data-area="${name}"]`);
  }

  get dialog() {
    return this.root.querySelector('[role="dialog"]');
  }

  /** @param {string} html That the next step is likely to `put`. Parsing it now makes that step quicker. */
  prepare(html) {
    const wanted = html.trim();
    if (this.#prepared?.html !== wanted) this.#prepared = { html: wanted, content: parse(wanted) };
  }

  /** @param {string} html */
  #contentOf(html) {
    const prepared = this.#prepared;
    if (prepared?.html !== html) return parse(html);
    this.#prepared = null;
    return prepared.content;
  }

  /**
   * Fill an area, unless it already shows this.
   * @param {string} name
   * @param {string} html
   * @returns {boolean} Whether it changed.
   */
  put(name, html) {
    const wanted = html.trim();
    if (this.#shown.get(name) === wanted) return false;
    const area = this.get(name);
    const stageHadFocus = name === "stage" && area.contains(document.activeElement);
    replaceKeepingTyped(area, this.#contentOf(wanted));
    this.#shown.set(name, wanted);
    if (stageHadFocus) this.root.focus({ preventScroll: true });
    return true;
  }

  /** @param {string} name Of an area whose content the user has changed, so that the next `put` renews it. */
  forget(name) {
    this.#shown.set(name, "changed by the user");
  }

  /** Hide the side where a tab has no tools, and put what cannot be used out of reach. */
  arrange() {
    find(this.root, "aside").hidden = !this.#shown.get("tools");
    const isLost = !this.isConnected;
    for (const part of findAll(this.root, ":scope > header, .rx-body")) part.inert = isLost || !!this.dialog;
    this.get("banner").inert = isLost;
    this.get("dialog").inert = isLost;
  }

  get isConnected() {
    return this.#link === "connected";
  }

  /** @param {import("./kernel.js").Link} link */
  showLink(link) {
    if (link === this.#link) return;
    this.#link = link;
    const hadFocus = this.root.contains(document.activeElement);
    find(this.root, ".rx-lost").hidden = this.isConnected;
    find(this.root, ".rx-lost span").textContent = WITHOUT_KERNEL[link];
    this.arrange();
    if (hadFocus) this.root.focus({ preventScroll: true });
  }

  /** Scroll the list to its current row. Unlike scrollIntoView, this leaves the notebook where it is. */
  revealCurrentRow() {
    const list = this.get("side");
    const [row] = findAll(list, '[aria-current="true"]');
    if (!row) return;
    requestAnimationFrame(() => {
      const rowAtTop = row.offsetTop - 50;
      const rowAtBottom = row.offsetTop + 70 - list.clientHeight;
      list.scrollTop = Math.min(rowAtTop, Math.max(list.scrollTop, rowAtBottom));
    });
  }

  /** @param {string} text An error that arose in the browser. The kernel's next banner replaces it. */
  showError(text) {
    const paragraph = document.createElement("p");
    paragraph.className = "rx-error";
    paragraph.textContent = text;
    this.get("banner").append(paragraph);
    this.#shown.delete("banner");
  }
}
