// The diagrams on the stage: panning, zooming and node details. They share one scale, so sizes can be compared.

import { around, download, find, findAll } from "./dom.js";

const CAPTION_HEIGHT = 22;
const MARGIN = { x: 16, y: 6 };
const LARGEST_FIT = 1.4;
const ZOOM = { least: 0.3, most: 20, step: 1.25 };
const CLICK_DISTANCE = 4; // A pointer that moved further was dragging.

export class Panes {
  #stage;
  #zoom = 1;
  /** @type {WeakMap<Element, {x: number, y: number}>} How far each pane's diagram is from its centre. */
  #offsets = new WeakMap();
  // Remembered, because asking for it while stepping would make the browser lay the diagrams out twice.
  #size = { width: 0, height: 0 };

  /**
   * @param {HTMLElement} stage
   * @param {AbortSignal} signal Aborted when the view is removed.
   */
  constructor(stage, signal) {
    this.#stage = stage;
    const observer = new ResizeObserver(([entry]) => {
      this.#size = entry.contentRect;
      this.#place();
    });
    observer.observe(stage);
    signal.addEventListener("abort", () => observer.disconnect());
    stage.addEventListener("pointerdown", (event) => this.#onPointerDown(event));
    stage.addEventListener("click", (event) => this.#onClick(event));
    stage.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
  }

  /** Take charge of the diagrams that were just put on the stage. */
  adopt() {
    for (const details of findAll(this.#stage, ".rx-details")) {
      const node = nodeOf(details);
      node.setAttribute("tabindex", "0");
      node.setAttribute("role", "button");
      node.setAttribute("aria-label", `Details of ${details.dataset.name}`);
    }
    this.#place();
  }

  /** @param {string} how "in", "out" or "fit". */
  zoom(how) {
    if (how === "fit") {
      this.#offsets = new WeakMap();
      this.#zoomTo(1);
    } else {
      this.#zoomTo(how === "in" ? this.#zoom * ZOOM.step : this.#zoom / ZOOM.step);
    }
  }

  /**
   * @param {Element} pane
   * @param {number} dx
   * @param {number} dy
   */
  pan(pane, dx, dy) {
    const { x, y } = this.#offset(pane);
    this.#offsets.set(pane, { x: x + dx, y: y + dy });
    this.#place();
  }

  /** @param {Element | null} chosen The node whose details open, or close if they are open. All others close. */
  toggleDetails(chosen) {
    const wasOpen = chosen?.classList.contains("rx-chosen");
    for (const details of findAll(this.#stage, ".rx-details")) {
      const node = nodeOf(details);
      const isOpen = node === chosen && !wasOpen;
      details.hidden = !isOpen;
      node.classList.toggle("rx-chosen", isOpen);
    }
  }

  get #panes() {
    return findAll(this.#stage, ".rx-pane");
  }

  /** @param {Element} pane */
  #offset(pane) {
    return this.#offsets.get(pane) ?? { x: 0, y: 0 };
  }

  /** The largest scale at which every diagram fits its pane. */
  #fittingScale() {
    const panes = this.#panes;
    const width = this.#size.width / panes.length - MARGIN.x;
    const height = this.#size.height - CAPTION_HEIGHT - MARGIN.y;
    let scale = LARGEST_FIT;
    for (const pane of panes) {
      const box = diagramOf(pane).viewBox.baseVal;
      scale = Math.min(scale, width / box.width, height / box.height);
    }
    return Math.max(scale, 0.01);
  }

  #place() {
    const scale = this.#fittingScale() * this.#zoom;
    for (const pane of this.#panes) {
      const { x, y } = this.#offset(pane);
      const svg = diagramOf(pane);
      svg.style.width = `${svg.viewBox.baseVal.width * scale}px`;
      svg.style.height = `${svg.viewBox.baseVal.height * scale}px`;
      svg.style.translate = `calc(${x}px - 50%) calc(${y + CAPTION_HEIGHT / 2}px - 50%)`;
    }
  }

  /** @param {number} wanted */
  #zoomTo(wanted) {
    const zoom = clamp(wanted, ZOOM.least, ZOOM.most);
    const factor = zoom / this.#zoom;
    this.#zoom = zoom;
    for (const pane of this.#panes) {
      const { x, y } = this.#offset(pane);
      this.#offsets.set(pane, { x: x * factor, y: y * factor });
    }
    this.#place();
  }

  /** @param {MouseEvent} event */
  #onClick(event) {
    const command = around(event, "[data-view]")?.dataset.view;
    const pane = around(event, ".rx-pane");
    if (command === "in" || command === "out" || command === "fit") {
      this.zoom(command);
    } else if (command && pane) {
      downloadDiagram(pane);
    }
  }

  /** @param {WheelEvent} event A plain wheel keeps scrolling the notebook. A pinch arrives with ctrlKey set. */
  #onWheel(event) {
    if (!(event.ctrlKey || event.metaKey) || !around(event, ".rx-pane")) return;
    event.preventDefault();
    this.#zoomTo(this.#zoom * Math.exp(-clamp(event.deltaY, -50, 50) / 200));
  }

  /** @param {PointerEvent} start */
  #onPointerDown(start) {
    const pane = around(start, ".rx-pane");
    if (!pane || start.button !== 0 || around(start, "button, .rx-details")) return;
    const node = around(start, ".node");
    let last = start;
    pane.setPointerCapture(start.pointerId);
    pane.onpointermove = (event) => {
      this.pan(pane, event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    pane.onlostpointercapture = () => {
      pane.onpointermove = null;
      const distance = Math.hypot(last.clientX - start.clientX, last.clientY - start.clientY);
      if (distance < CLICK_DISTANCE) this.toggleDetails(node);
    };
  }
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

/**
 * @param {Element} pane
 * @returns {SVGSVGElement}
 */
function diagramOf(pane) {
  return find(pane, "svg");
}

/** @param {HTMLElement} details A panel, which names the class of its node in `data-box`. */
function nodeOf(details) {
  return find(/** @type {Element} */ (details.parentElement), `.${details.dataset.box}`);
}

/** @param {Element} pane */
function downloadDiagram(pane) {
  const svg = /** @type {Element} */ (diagramOf(pane).cloneNode(true));
  svg.setAttribute("style", "background: white");
  const [title] = find(pane, "figcaption").textContent.split("·");
  const name = title.trim().toLowerCase().replaceAll(" ", "-");
  download(`${name}.svg`, new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" }));
}
