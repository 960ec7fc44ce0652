// The sign that the kernel is working. It shows only once the work takes long enough to notice.

import { find } from "./dom.js";

const NOTICEABLE_MS = 400;

export class BusySign {
  #root;
  #sign;
  /** @type {number | undefined} */
  #timer;

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
    this.#sign = find(root, ".rx-busy");
  }

  /**
   * @param {boolean} isWaiting Whether an action is unanswered.
   * @param {string} progress What the kernel says it is doing, if anything.
   * @param {string[]} keys That wait for the answer.
   */
  update(isWaiting, progress, keys) {
    const isBusy = isWaiting || progress !== "";
    this.#root.setAttribute("aria-busy", String(isBusy));
    this.#sign.textContent = `${progress || "Working"}…${keys.length > 0 ? ` then ${keys.join(" ")}` : ""}`;
    if (isBusy) {
      this.#timer ??= setTimeout(() => this.#sign.classList.add("rx-slow"), NOTICEABLE_MS);
    } else {
      clearTimeout(this.#timer);
      this.#timer = undefined;
      this.#sign.classList.remove("rx-slow");
    }
  }
}
