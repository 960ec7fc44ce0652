// One view's line to the kernel. It numbers the actions that it sends, and so knows if any is unanswered.

/**
 * What the kernel keeps in step with the browser. `_areas` holds each area's HTML, and two more entries:
 * `ahead` is the stage of the next match, and `answered` is the id of the latest action that was handled.
 * @typedef {{_areas: Record<string, string>, _busy: string, _id: string, _fills_window: boolean}} State
 * @typedef {import("@anywidget/types").AnyModel<State>} Model
 */

/** @typedef {(action: string, fields?: Record<string, unknown>) => void} Send */

export class Connection {
  #model;
  #viewId = Math.random().toString(36).slice(2); // Several views may show one explorer.
  #sent = 0;
  #answered = 0;

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
  }

  get isWaiting() {
    return this.#answered < this.#sent;
  }

  /**
   * @param {string} action
   * @param {Record<string, unknown>} fields
   */
  send(action, fields) {
    this.#sent += 1;
    this.#model.send({ act: action, with: fields, id: `${this.#viewId} ${this.#sent}` });
  }

  /** @param {string} id Of an action that the kernel has handled, for this view or another. */
  acknowledge(id) {
    const [viewId, number] = id.split(" ");
    if (viewId === this.#viewId) this.#answered = Number(number);
  }
}
