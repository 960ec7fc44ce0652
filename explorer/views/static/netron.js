// Netron inside a frame, fed over the widget's own connection. Its policy forbids every network request.

let netronFiles; // Shared by the explorers on this page.

class NetronFrame {
  constructor(frame, request, report) {
    Object.assign(this, { frame, request, report, queue: Promise.resolve() });
  }

  show(key, focus) {
    this.focus = focus;
    if (key === this.wanted) return this.then(() => this.scroll());
    this.wanted = key;
    this.request({ value: key, needs_program: netronFiles ? "" : "yes" });
  }

  receive(message, data) {
    if (message.kind === "program") netronFiles = JSON.parse(new TextDecoder().decode(data));
    else if (message.key === this.wanted) this.then(() => this.open(message.key, data));
  }

  then(step) {
    this.queue = this.queue.then(step).catch(error => this.report(`Netron failed: ${error.message}`));
  }

  async open(key, data) {
    if (!this.frame.offsetWidth) { // In a hidden frame the layout would be garbled.
      this.wanted = null;
      return;
    }
    // JupyterLab reloads a frame whenever it moves a cell.
    if (!this.view || this.window !== this.frame.contentWindow.load) await this.start();
    const file = new this.frame.contentWindow.File([data], "model.onnx");
    await this.host._open(file, [file]);
    this.frame.dataset.loaded = key;
    this.scroll();
  }

  scroll() {
    // Netron follows the system's theme, and should follow JupyterLab's.
    for (const rule of this.darkRules ?? []) rule.media.mediaText = document.body.dataset.jpThemeLight === "false" ? "all" : "not all";
    const node = this.view?.activeTarget?.nodes.find(node => node.name === this.focus);
    if (node) this.view.target.scrollTo(this.view.target.select([node]));
  }

  async start() {
    const files = netronFiles, imports = {};
    for (const [name, source] of Object.entries(files)) {
      if (!name.endsWith(".js")) continue;
      const code = source.replace(/(from |import\()'\.\//g, "$1'netron/");
      imports[`netron/${name}`] = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
    }
    const policy = "default-src 'none'; script-src blob: 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:";
    const head = `<meta http-equiv="Content-Security-Policy" content="${policy}">
      <style>${files["grapher.css"]}</style>
      <script type="importmap">${JSON.stringify({ imports })}</script>
      <script>window.exports = {}; window.load = name => import("netron/" + name + ".js")</script>`;
    await new Promise(resolve => {
      this.frame.onload = resolve;
      this.frame.srcdoc = files["index.html"]
        .replace(/<(link|script|meta http-equiv)[^\n]*\n/g, "")
        .replace("<title>", () => `${head}<title>`);
    });
    const inner = this.frame.contentWindow;
    const { Host } = await inner.load("browser"), { View } = await inner.load("view");
    const focus = inner.HTMLElement.prototype.focus; // Netron would take the keyboard at every load.
    inner.HTMLElement.prototype.focus = function (options) {
      if (inner.document.hasFocus()) focus.call(this, options);
    };
    this.darkRules = [...inner.document.styleSheets].flatMap(sheet => [...sheet.cssRules])
      .filter(rule => rule.conditionText?.includes("prefers-color-scheme: dark"));
    const report = this.report;
    this.host = new (class extends Host {
      async view(view) { this._view = view; } // Leaves out the telemetry, the consent dialog and the age check.
      event() {}
      exception(error) { report(`Netron failed: ${error.message}`); }
      environment(name) { return name === "serial" || super.environment(name); }
      require(name) { return inner.load(name.replace("./", "")); }
      async asset(name) { return files[name]; }
    })();
    this.view = new View(this.host);
    this.window = inner.load;
    await this.view.start();
    this.frame.onload = () => {
      const key = this.wanted;
      this.wanted = null;
      if (key) this.show(key, this.focus);
    };
  }
}
