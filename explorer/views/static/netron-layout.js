// Netron's graph layout, run in a worker so that the page stays alive. Netron calls `request` and `cancel`.

export class LayoutWorker {
  #url;
  /** @type {Worker | null} */
  #worker = null;
  /** @type {((answer: object) => void) | null} Set while a layout runs. */
  #answer = null;

  /** @param {string} dagre The source of Netron's layout module. */
  constructor(dagre) {
    const main = `
      self.onmessage = ({ data }) => {
        layout(data.nodes, data.edges, data.layout, data.state);
        self.postMessage(data);
      };`;
    this.#url = URL.createObjectURL(new Blob([dagre, main], { type: "text/javascript" }));
  }

  /** @param {object} graph */
  request(graph) {
    this.abandon();
    this.#worker ??= new Worker(this.#url, { type: "module" });
    const worker = this.#worker;
    return new Promise((resolve, reject) => {
      this.#answer = resolve;
      worker.onmessage = ({ data }) => resolve(data);
      worker.onerror = (event) => reject(new Error(event.message ?? "its layout did not start"));
      worker.postMessage(graph);
    }).finally(() => {
      if (this.#worker === worker) this.#answer = null;
    });
  }

  /** Netron calls this whenever it changes its page, also to show that a layout is running. */
  cancel() {}

  /** Stop the layout that is running, if there is one. */
  abandon() {
    if (!this.#answer) return;
    this.#answer({ type: "terminate" });
    this.close();
  }

  close() {
    this.#worker?.terminate();
    this.#worker = null;
    this.#answer = null;
  }
}
