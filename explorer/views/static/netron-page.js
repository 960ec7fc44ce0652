// Netron's own page, started inside a frame whose policy forbids every network request.
// Only this module and netron-layout.js touch Netron's internals, which have no published types.

import { LayoutWorker } from "./netron-layout.js";

/** @typedef {Record<string, string>} Files Netron's files, by name. */
/** @typedef {typeof globalThis & {load: (module: string) => Promise<any>}} FrameWindow */

const POLICY =
  "default-src 'none'; script-src blob: 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:";

export class NetronPage {
  #window;
  #document;
  #host;
  #view;
  #darkRules;
  /** @readonly */
  layout;

  /**
   * @param {HTMLIFrameElement} frame
   * @param {Files} files
   * @param {(error: Error) => void} onError
   */
  static async start(frame, files, onError) {
    await new Promise((resolve) => {
      frame.onload = resolve;
      frame.srcdoc = pageHtml(files);
    });
    const inner = /** @type {FrameWindow} */ (/** @type {unknown} */ (frame.contentWindow));
    const { Host } = await inner.load("browser");
    const { View } = await inner.load("view");
    keepFromTakingFocus(inner);
    const host = offlineHost(Host, inner, files, onError);
    const view = new View(host);
    const page = new NetronPage(inner, host, view, new LayoutWorker(files["dagre.js"]));
    await view.start();
    return page;
  }

  /**
   * @param {FrameWindow} inner
   * @param {any} host
   * @param {any} view
   * @param {LayoutWorker} layout
   */
  constructor(inner, host, view, layout) {
    this.#window = inner;
    this.#document = inner.document;
    this.#host = host;
    this.#view = view;
    this.layout = layout;
    view._worker = layout;
    this.#darkRules = [...inner.document.styleSheets]
      .flatMap((sheet) => /** @type {CSSMediaRule[]} */ ([...sheet.cssRules]))
      .filter((rule) => rule.conditionText?.includes("prefers-color-scheme: dark"));
  }

  /** @param {HTMLIFrameElement} frame JupyterLab reloads a frame whenever it moves a cell, which ends the page. */
  livesIn(frame) {
    return frame.contentDocument === this.#document;
  }

  /** @param {DataView<ArrayBuffer>} model */
  async open(model) {
    const file = new this.#window.File([model], "model.onnx");
    await this.#host._open(file, [file]);
  }

  /** @param {(name: string) => void} listener Called when the user clicks a node. */
  onNodeClick(listener) {
    const show = this.#view.showNodeProperties.bind(this.#view);
    this.#view.showNodeProperties = (/** @type {{name: string}} */ node, /** @type {unknown} */ source) => {
      show(node, source);
      if (node) listener(node.name);
    };
  }

  focus() {
    this.#window.focus();
    this.#document.getElementById("target")?.focus({ preventScroll: true });
  }

  /** Left alone, Netron follows the system's theme. */
  followJupyterTheme() {
    const isDark = document.body.dataset.jpThemeLight === "false";
    for (const rule of this.#darkRules) rule.media.mediaText = isDark ? "all" : "not all";
  }

  /** @param {string | null} name */
  selectNode(name) {
    /** @type {{name: string}[]} */
    const nodes = this.#view.activeTarget?.nodes ?? [];
    const node = nodes.find((candidate) => candidate.name === name);
    const selected = this.#view.target?.select(node ? [node] : []);
    if (node && selected) this.#view.target.scrollTo(selected, "instant");
  }
}

/** @param {Files} files */
function pageHtml(files) {
  /** @type {Record<string, string>} */
  const imports = {};
  for (const [name, source] of Object.entries(files)) {
    if (!name.endsWith(".js")) continue;
    const code = source.replace(/(from |import\()'\.\//g, "$1'netron/");
    imports[`netron/${name}`] = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
  }
  const head = `<meta http-equiv="Content-Security-Policy" content="${POLICY}">
    <style>${files["grapher.css"]}</style>
    <script type="importmap">${JSON.stringify({ imports })}</script>
    <script>window.exports = {}; window.load = name => import("netron/" + name + ".js")</script>`;
  return files["index.html"]
    .replace(/<(link|script|meta http-equiv)[^\n]*\n/g, "")
    .replace("<title>", () => `${head}<title>`);
}

/** @param {FrameWindow} inner Netron would take the keyboard at every load. */
function keepFromTakingFocus(inner) {
  const focus = inner.HTMLElement.prototype.focus;
  inner.HTMLElement.prototype.focus = function (options) {
    if (inner.document.hasFocus()) focus.call(this, options);
  };
}

/**
 * Netron's host without the telemetry, the consent dialog and the age check, reading only `files`.
 * @param {any} Host
 * @param {FrameWindow} inner
 * @param {Files} files
 * @param {(error: Error) => void} onError
 */
function offlineHost(Host, inner, files, onError) {
  class OfflineHost extends Host {
    /** @param {unknown} view */
    async view(view) {
      this._view = view;
    }

    event() {}

    /** @param {Error} error */
    exception(error) {
      onError(error);
    }

    /** @param {string} name With "serial", Netron starts no worker of its own, which would need a server. */
    environment(name) {
      return name === "serial" || super.environment(name);
    }

    /** @param {string} name */
    require(name) {
      return inner.load(name.replace("./", ""));
    }

    /** @param {string} name */
    async asset(name) {
      return files[name];
    }
  }
  return new OfflineHost();
}
