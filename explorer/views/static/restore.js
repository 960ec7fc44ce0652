// Showing the explorer on a page that opens while its kernel is already running.
//
// JupyterLab's widget manager looks for an output's model every 100 ms, gives up after two seconds, and does
// not look a last time. A model that arrives during the final wait leaves "model not found" for good. On a
// busy machine or in a background tab that wait is long. The model is there by then, and so is this code.

import { findAll } from "./dom.js";

const WIDGET_VIEW = "application/vnd.jupyter.widget-view+json";
const CHECKS = 60;
const PAUSE_MS = 500;

/**
 * The part of JupyterLab's notebook model that is used here.
 * @typedef {{data: Record<string, {model_id?: string}>, setData(options: object): void}} Output
 * @typedef {{outputs?: {length: number, get(index: number): Output}}} Cell
 * @typedef {{context?: {model: {cells: Iterable<Cell>}}, kernel?: import("./kernel.js").Kernel}} WidgetManager
 */

/**
 * Render the explorer's output again if JupyterLab gives up on it. Other front ends are left alone.
 * @param {WidgetManager | undefined} manager
 * @param {string} modelId
 * @param {() => boolean} isShown
 */
export async function retryIfNotFound(manager, modelId, isShown) {
  for (let check = 0; check < CHECKS && !isShown(); check++) {
    const output = hasGivenUp() && outputOf(modelId, manager?.context?.model.cells ?? []);
    if (output) {
      output.setData({ data: output.data });
      return;
    }
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}

function hasGivenUp() {
  const failed = findAll(document, ".jp-OutputArea-output.jupyter-widgets");
  return failed.some((output) => output.textContent.endsWith("model not found"));
}

/**
 * @param {string} modelId
 * @param {Iterable<Cell>} cells
 */
function outputOf(modelId, cells) {
  for (const { outputs } of cells) {
    for (let index = 0; outputs && index < outputs.length; index++) {
      const output = outputs.get(index);
      if (output.data[WIDGET_VIEW]?.model_id === modelId) return output;
    }
  }
  return null;
}
