// What anywidget calls: `initialize` once when an explorer reaches the page, and `render` for each view of it.

import { retryIfNotFound } from "./restore.js";
import { View } from "./view.js";

/** @typedef {import("./connection.js").Model} Model */

export default function widget() {
  let isShown = false;
  return {
    /** @param {{model: Model}} context */
    initialize({ model }) {
      const manager = /** @type {import("./restore.js").WidgetManager} */ (model.widget_manager);
      retryIfNotFound(manager, model.get("_id"), () => isShown);
    },

    /** @param {{model: Model, el: HTMLElement}} context */
    render({ model, el }) {
      isShown = true;
      const life = new AbortController(); // anywidget has a signal of its own only from 0.11.
      new View(model, el, life.signal).update();
      return () => life.abort();
    },
  };
}
