// Buttons and forms. Each names the action that it sends in `data-act`, and a button its arguments in `data-with`.

import { around } from "./dom.js";

const TYPING_PAUSE_MS = 120;

/**
 * @param {HTMLElement} root
 * @param {import("./connection.js").Send} send
 */
export function listenToControls(root, send) {
  /** @type {number | undefined} */
  let typingTimer;

  /**
   * @param {HTMLFormElement} form
   * @param {HTMLElement | null} [submitter]
   */
  function submit(form, submitter) {
    send(form.dataset.act ?? "", Object.fromEntries(new FormData(form, submitter)));
  }

  root.addEventListener("click", (event) => {
    const button = around(event, "button:not([data-view])");
    if (!button) return;
    if (event.detail > 1 && !("repeats" in button.dataset)) {
      // By the second click of a double click, another button may lie under the pointer.
      event.preventDefault();
      event.stopImmediatePropagation();
    } else if (button.dataset.act) {
      send(button.dataset.act, JSON.parse(button.dataset.with ?? "{}"));
    }
  });

  root.addEventListener("submit", (event) => {
    event.preventDefault();
    submit(/** @type {HTMLFormElement} */ (event.target), event.submitter);
  });

  // A form with `data-live` is sent as it changes. A selector as its value limits that to some fields.
  root.addEventListener("input", (event) => {
    const field = /** @type {HTMLInputElement} */ (event.target);
    const form = field.form;
    if (form?.dataset.live === undefined || !field.matches(form.dataset.live || "*")) return;
    clearTimeout(typingTimer);
    if (field.type === "search") {
      typingTimer = setTimeout(() => submit(form), TYPING_PAUSE_MS);
    } else {
      submit(form);
    }
  });
}
