// Noticing that the kernel is gone. Its widgets would otherwise look alive and ignore every click.

/**
 * The part of JupyterLab's kernel connection that is used here.
 * @typedef {{connect(listener: () => void): void, disconnect(listener: () => void): void}} Signal
 * @typedef {object} Kernel
 * @property {string} status
 * @property {string} connectionStatus
 * @property {boolean} isDisposed
 * @property {Signal} statusChanged
 * @property {Signal} connectionStatusChanged
 * @property {Signal} disposed
 */

/** @typedef {"connected" | "unreachable" | "gone"} Link */

const ENDINGS = ["starting", "restarting", "autorestarting", "terminating", "dead"];

/**
 * @param {Kernel | null | undefined} kernel Front ends other than Jupyter's have none to watch.
 * @param {(link: Link) => void} onChange
 * @param {AbortSignal} signal Ends the watching.
 */
export function watchKernel(kernel, onChange, signal) {
  if (!kernel) return;
  let isGone = false;
  const look = () => {
    isGone ||= kernel.isDisposed || ENDINGS.includes(kernel.status);
    if (isGone) {
      onChange("gone");
    } else {
      onChange(kernel.connectionStatus === "connected" ? "connected" : "unreachable");
    }
  };
  for (const change of [kernel.statusChanged, kernel.connectionStatusChanged, kernel.disposed]) {
    change.connect(look);
    signal.addEventListener("abort", () => change.disconnect(look));
  }
}
