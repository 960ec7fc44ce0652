// Panning, zooming and node details. Both panes share one scale, so that sizes can be compared.

function download(name, blob) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

class Panes {
  constructor(stage, signal) {
    this.stage = stage;
    this.zoom = 1;
    this.shifts = new WeakMap();
    // Asking for the size while stepping would make the browser lay the diagrams out twice.
    this.size = { width: 0, height: 0 };
    const observer = new ResizeObserver(([{ contentRect }]) => {
      this.size = contentRect;
      this.place();
    });
    observer.observe(stage);
    signal.addEventListener("abort", () => observer.disconnect());
    stage.addEventListener("pointerdown", event => this.drag(event));
    stage.addEventListener("click", event => {
      const button = event.target.closest("[data-view]");
      if (button) this.act(button.dataset.view, button.closest(".rx-pane"));
    });
    // A plain wheel keeps scrolling the notebook. A pinch arrives with ctrlKey set.
    stage.addEventListener("wheel", event => {
      if (!(event.ctrlKey || event.metaKey) || !event.target.closest(".rx-pane")) return;
      event.preventDefault();
      this.scaleBy(Math.exp(-Math.max(-50, Math.min(50, event.deltaY)) / 200));
    }, { passive: false });
  }

  get all() {
    return [...this.stage.querySelectorAll(".rx-pane")];
  }

  adopt() {
    for (const details of this.stage.querySelectorAll(".rx-details")) {
      const node = details.parentElement.querySelector(`.${details.dataset.box}`);
      node.setAttribute("tabindex", "0");
      node.setAttribute("role", "button");
      node.setAttribute("aria-label", `Details of ${details.dataset.name}`);
    }
    this.place();
  }

  shift(pane) {
    if (!this.shifts.has(pane)) this.shifts.set(pane, { x: 0, y: 0 });
    return this.shifts.get(pane);
  }

  place() {
    const caption = 22;
    const panes = this.all.map(pane => [pane, pane.querySelector("svg")]);
    const fit = Math.min(1.4, ...panes.flatMap(([, { viewBox: { baseVal: box } }]) =>
      [(this.size.width / panes.length - 16) / box.width, (this.size.height - caption - 6) / box.height]));
    const scale = Math.max(fit, 0.01) * this.zoom;
    for (const [pane, svg] of panes) {
      const { x, y } = this.shift(pane);
      svg.style.width = `${svg.viewBox.baseVal.width * scale}px`;
      svg.style.height = `${svg.viewBox.baseVal.height * scale}px`;
      svg.style.translate = `calc(${x}px - 50%) calc(${y + caption / 2}px - 50%)`;
    }
  }

  scaleBy(wanted) {
    const factor = Math.max(0.3, Math.min(20, this.zoom * wanted)) / this.zoom;
    this.zoom *= factor;
    for (const pane of this.all) {
      const { x, y } = this.shift(pane);
      this.shifts.set(pane, { x: x * factor, y: y * factor });
    }
    this.place();
  }

  pan(pane, dx, dy) {
    const { x, y } = this.shift(pane);
    this.shifts.set(pane, { x: x + dx, y: y + dy });
    this.place();
  }

  act(name, pane) {
    if (name === "in" || name === "out") return this.scaleBy(name === "in" ? 1.25 : 0.8);
    if (name === "fit") {
      this.shifts = new WeakMap();
      return this.scaleBy(1 / this.zoom);
    }
    const svg = pane.querySelector("svg").cloneNode(true);
    svg.setAttribute("style", "background: white");
    const caption = pane.querySelector("figcaption").textContent.split("·")[0].trim().toLowerCase();
    const text = new XMLSerializer().serializeToString(svg);
    download(`${caption.replaceAll(" ", "-")}.svg`, new Blob([text], { type: "image/svg+xml" }));
  }

  drag(start) {
    const pane = start.target.closest(".rx-pane");
    if (!pane || start.button || start.target.closest("button, .rx-details")) return;
    const node = start.target.closest(".node");
    let last = start;
    pane.setPointerCapture(start.pointerId);
    pane.onpointermove = event => {
      this.pan(pane, event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    pane.onlostpointercapture = () => {
      pane.onpointermove = null;
      if (Math.hypot(last.clientX - start.clientX, last.clientY - start.clientY) < 4) this.choose(node);
    };
  }

  choose(node) {
    const isAgain = node?.classList.contains("rx-chosen");
    for (const other of this.stage.querySelectorAll(".rx-chosen")) other.classList.remove("rx-chosen");
    for (const details of this.stage.querySelectorAll(".rx-details")) {
      details.hidden = isAgain || !(details.parentElement.contains(node) && node.classList.contains(details.dataset.box));
      if (!details.hidden) node.classList.add("rx-chosen");
    }
  }
}
