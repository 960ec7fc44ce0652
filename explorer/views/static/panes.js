// The diagrams on the stage: panning, zooming and clicks on boxes. They share one scale.

import { around, download, find, findAll } from "./dom.js";
import { arrange, clamp, FORMS, openingCentre } from "./fitting.js";

/** @typedef {import("./fitting.js").Form} Form */

// At a scale of 1, the smallest text has 11 px.
const OPENING_SCALE = { least: 1, most: 1.25 };
const ZOOM = { least: 0.1, most: 8, step: 1.25 };
const CLICK_DISTANCE = 4; // A pointer that moved further was dragging.
const DETAILS = { width: 440, gap: 8 };

export class Panes {
  #stage;
  // Remembered, because asking for it while stepping would make the browser lay the diagrams out twice.
  #size = { width: 0, height: 0 };
  /** @type {import("./fitting.js").Arrangement} */
  #arrangement = { ...FORMS[0], scale: 1, shown: 1, canvases: [], shares: [] };
  #scale = 1;
  /** @type {{x: number, y: number}[]} For each pane, the point of its diagram that is in the middle. */
  #centres = [];
  #isMoved = false; // Whether the user has zoomed or panned these diagrams.

  /**
   * @param {HTMLElement} stage
   * @param {AbortSignal} signal Aborted when the view is removed.
   */
  constructor(stage, signal) {
    this.#stage = stage;
    const observer = new ResizeObserver(([entry]) => {
      this.#size = entry.contentRect;
      this.#arrange();
    });
    observer.observe(stage);
    signal.addEventListener("abort", () => observer.disconnect());
    stage.addEventListener("pointerdown", (event) => this.#onPointerDown(event));
    stage.addEventListener("click", (event) => this.#onClick(event));
    stage.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    stage.addEventListener("focusin", (event) => this.#reveal(around(event, ".node:focus-visible")));
  }

  /** Take charge of the diagrams that were just put on the stage. */
  adopt() {
    this.#isMoved = false;
    this.#arrange();
  }

  /** @param {string} how "in", "out" or "fit". */
  zoom(how) {
    if (how === "fit") {
      this.#centres = this.#diagrams
        .map(sizeOf)
        .map(({ width, height }) => ({ x: width / 2, y: height / 2 }));
      this.#zoomTo(Math.min(this.#arrangement.scale, OPENING_SCALE.most));
    } else {
      this.#zoomTo(how === "in" ? this.#scale * ZOOM.step : this.#scale / ZOOM.step);
    }
  }

  /**
   * @param {Element} pane
   * @param {number} dx
   * @param {number} dy
   */
  pan(pane, dx, dy) {
    const i = this.#panes.indexOf(/** @type {HTMLElement} */ (pane));
    const { x, y } = this.#centres[i];
    const { width, height } = sizeOf(this.#diagrams[i]);
    this.#centres[i] = {
      x: clamp(x - dx / this.#scale, 0, width),
      y: clamp(y - dy / this.#scale, 0, height),
    };
    this.#isMoved = true;
    this.#place();
  }

  /**
   * Press a box's button, or open its details, or close them if they are open. All other details close.
   * @param {Element | null} chosen
   */
  toggleDetails(chosen) {
    const wasOpen = chosen?.classList.contains("rx-chosen");
    for (const node of findAll(this.#stage, ".rx-chosen")) node.classList.remove("rx-chosen");
    for (const details of findAll(this.#stage, ".rx-details:not([hidden])")) details.hidden = true;
    if (!chosen || wasOpen) return;
    const box = [...chosen.classList].find((name) => name.startsWith("box-"));
    const [companion] = findAll(paneOf(chosen), `[data-box="${box}"]`);
    if (companion?.matches("button")) {
      companion.click();
    } else if (companion) {
      chosen.classList.add("rx-chosen");
      showBeside(companion, chosen, find(this.#stage, ".rx-panes"));
    }
  }

  get #panes() {
    return findAll(this.#stage, ".rx-pane");
  }

  get #diagrams() {
    return this.#panes.map(diagramOf);
  }

  #arrange() {
    const panes = this.#panes;
    if (!panes.length) return;
    if (this.#isMoved) {
      this.#arrangement = this.#arranged(this.#arrangement);
    } else {
      const forms = FORMS.filter((form) => !form.isAbridged || "crowded" in panes[0].dataset);
      const options = forms.map((form) => this.#arranged(form));
      this.#arrangement = options.reduce((best, other) => (other.shown > best.shown ? other : best));
      this.#turnTo(this.#arrangement);
      this.#scale = clamp(this.#arrangement.scale, OPENING_SCALE.least, OPENING_SCALE.most);
      this.#centres = this.#diagrams.map((svg, i) =>
        openingCentre(sizeOf(svg), this.#view(i), urgentBoxes(svg)),
      );
    }
    for (const [i, pane] of panes.entries()) pane.style.flex = `0 1 ${this.#arrangement.shares[i]}px`;
    this.#place();
  }

  /** @param {Form} form */
  #turnTo(form) {
    const container = find(this.#stage, ".rx-panes");
    container.classList.toggle("rx-stacked", form.isStacked);
    const drawings = [...form.directions, form.isAbridged].join();
    if (container.dataset.drawings === drawings) return;
    container.dataset.drawings = drawings;
    this.toggleDetails(null);
    for (const [i, pane] of this.#panes.entries()) show(pane, drawingOf(pane, form, i));
  }

  /** @param {Form} form */
  #arranged(form) {
    const sizes = this.#panes.map((pane, i) => sizeOf(drawingOf(pane, form, i)));
    return arrange(this.#size, sizes, form);
  }

  /** @param {number} i How much of its diagram this pane holds. */
  #view(i) {
    const { width, height } = this.#arrangement.canvases[i];
    return { width: width / this.#scale, height: height / this.#scale };
  }

  #place() {
    const scale = this.#scale;
    for (const [i, svg] of this.#diagrams.entries()) {
      const { width, height } = sizeOf(svg);
      const { x, y } = this.#centres[i];
      const view = this.#view(i);
      const [left, top] = [x - view.width / 2, y - view.height / 2];
      svg.style.width = `${width * scale}px`;
      svg.style.height = `${height * scale}px`;
      svg.style.translate = `${-left * scale}px ${-top * scale}px`;
      const cutOff = { left, top, right: width - left - view.width, bottom: height - top - view.height };
      const sides = Object.entries(cutOff).filter(([, length]) => length > CLICK_DISTANCE);
      svg.parentElement?.setAttribute("data-beyond", sides.map(([side]) => side).join(" "));
    }
  }

  /** @param {number} wanted */
  #zoomTo(wanted) {
    this.#scale = clamp(wanted, Math.min(ZOOM.least, this.#arrangement.scale), ZOOM.most);
    this.#isMoved = true;
    this.toggleDetails(null);
    this.#place();
  }

  /** @param {Element | null} node One that the keyboard has reached. */
  #reveal(node) {
    if (!node) return;
    const box = node.getBoundingClientRect();
    const canvas = find(paneOf(node), ".rx-canvas").getBoundingClientRect();
    const dx = clamp(0, canvas.left - box.left, canvas.right - box.right);
    const dy = clamp(0, canvas.top - box.top, canvas.bottom - box.bottom);
    if (dx || dy) this.pan(paneOf(node), dx, dy);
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
    if (!(event.ctrlKey || event.metaKey) || !around(event, ".rx-canvas")) return;
    event.preventDefault();
    this.#zoomTo(this.#scale * Math.exp(-clamp(event.deltaY, -50, 50) / 200));
  }

  /** @param {PointerEvent} start */
  #onPointerDown(start) {
    const canvas = around(start, ".rx-canvas");
    if (!canvas || start.button !== 0) return;
    const node = around(start, ".node");
    let last = start;
    let isDragging = false;
    canvas.setPointerCapture(start.pointerId);
    canvas.onpointermove = (event) => {
      isDragging ||=
        Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) >= CLICK_DISTANCE;
      if (!isDragging) return;
      this.toggleDetails(null);
      this.pan(paneOf(canvas), event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    canvas.onlostpointercapture = () => {
      canvas.onpointermove = null;
    };
    // The first click of a double click may have brought another box under the pointer.
    canvas.onclick = (event) => {
      if (!isDragging && event.detail < 2) this.toggleDetails(node);
    };
  }
}

/** @param {Element} element */
function paneOf(element) {
  return /** @type {HTMLElement} */ (element.closest(".rx-pane"));
}

/**
 * @param {Element} pane
 * @param {Form} form
 * @param {number} i The pane's number.
 * @returns {SVGSVGElement} The drawing as it came, which is not on the page.
 */
function drawingOf(pane, { directions, isAbridged }, i) {
  const template = /** @type {HTMLTemplateElement} */ (find(pane, "template"));
  const flag = isAbridged ? "[data-abridged]" : ":not([data-abridged])";
  return find(template.content, `svg[data-direction="${directions[i]}"]${flag}`);
}

/**
 * @param {Element} pane
 * @returns {SVGSVGElement}
 */
function diagramOf(pane) {
  return find(pane, ".rx-canvas > svg");
}

/**
 * Put a drawing on the page. A box with a companion, which is a button or its details, can be pressed.
 * @param {Element} pane
 * @param {SVGSVGElement} drawing
 */
function show(pane, drawing) {
  const svg = document.importNode(drawing, true);
  for (const companion of findAll(pane, "[data-box]")) {
    const { name, box } = companion.dataset;
    const node = find(svg, `.${box}`);
    node.setAttribute("tabindex", "0");
    node.setAttribute("role", "button");
    node.setAttribute("aria-label", companion.matches("button") ? `${name}` : `Details of ${name}`);
  }
  find(pane, ".rx-canvas").replaceChildren(svg);
}

/** @param {SVGSVGElement} svg */
function sizeOf(svg) {
  const { width, height } = svg.viewBox.baseVal;
  return { width, height };
}

/** @param {SVGSVGElement} svg The boxes that matter most, measured from its top left corner. */
function urgentBoxes(svg) {
  const nodes = findAll(svg, ".node");
  const most = Math.max(...nodes.map((node) => Number(node.dataset.urgency)));
  const origin = svg.viewBox.baseVal;
  return nodes
    .filter((node) => Number(node.dataset.urgency) === most)
    .map((node) => {
      const rect = find(node, "rect");
      const [x, y, width, height] = ["x", "y", "width", "height"].map((name) =>
        Number(rect.getAttribute(name)),
      );
      return { x: x - origin.x, y: y - origin.y, width, height };
    });
}

/**
 * Show a panel below or above a node, wherever it has more room, so that it never covers the node.
 * @param {HTMLElement} panel
 * @param {Element} node
 * @param {HTMLElement} container
 */
function showBeside(panel, node, container) {
  const box = node.getBoundingClientRect();
  const area = container.getBoundingClientRect();
  const [above, below] = [box.top - area.top, area.bottom - box.bottom];
  const width = Math.min(DETAILS.width, area.width);
  const left = clamp(box.left + box.width / 2 - area.left - width / 2, 0, area.width - width);
  const [side, distance] = below >= above ? ["top", area.height - below] : ["bottom", area.height - above];
  panel.style.cssText = `left: ${left}px; width: ${width}px; ${side}: ${distance + DETAILS.gap}px`;
  panel.style.maxHeight = `${Math.max(above, below) - DETAILS.gap}px`;
  panel.hidden = false;
}

/** @param {Element} pane */
function downloadDiagram(pane) {
  const svg = /** @type {Element} */ (diagramOf(pane).cloneNode(true));
  svg.setAttribute("style", "background: white");
  const [title] = find(pane, ".rx-caption").textContent.split("·");
  const name = title.trim().toLowerCase().replaceAll(" ", "-");
  download(`${name}.svg`, new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" }));
}
