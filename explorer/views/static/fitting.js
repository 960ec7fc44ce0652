// The arithmetic of the panes: which way the diagrams run, how large they are, and which part shows first.

/** @typedef {{width: number, height: number}} Size */
/** @typedef {Size & {x: number, y: number}} Rectangle */
/** @typedef {"across" | "down"} Direction */
/**
 * @typedef {object} Form
 * @property {Direction[]} directions
 * @property {boolean} isStacked Stacked panes lie above each other.
 * @property {boolean} isAbridged Abridged boxes leave their types, and the settings of what stays, to their details.
 */
/**
 * @typedef {object} Fit
 * @property {number} scale The largest at which all diagrams show whole.
 * @property {number} shown The part that shows at a scale of 1, of the diagram that fares worst.
 * @property {Size[]} canvases
 * @property {number[]} shares Each pane's length in the stage.
 */
/** @typedef {Form & Fit} Arrangement */

/** @type {Omit<Form, "isAbridged">[]} */
const PLACINGS = [
  { directions: ["across", "across"], isStacked: true },
  { directions: ["down", "down"], isStacked: false },
  { directions: ["across", "down"], isStacked: true }, // A fused node with many inputs is lower that way.
  { directions: ["across", "across"], isStacked: false },
  { directions: ["down", "across"], isStacked: false },
  { directions: ["across", "down"], isStacked: false },
];

/** @type {Form[]} The first that fits is taken. */
export const FORMS = [false, true].flatMap((isAbridged) =>
  PLACINGS.map((placing) => ({ ...placing, isAbridged })),
);

// These follow panes.css.
const GAP = 8;
const FRAME = { width: 2, height: 26 }; // A pane's border and caption.
const SMALLEST_PANE = { width: 190, height: 90 };

/**
 * @param {Size} stage
 * @param {Size[]} diagrams
 * @param {Form} form
 * @returns {Arrangement}
 */
export function arrange(stage, diagrams, form) {
  const shared = form.isStacked ? "height" : "width";
  const whole = form.isStacked ? "width" : "height";
  const room = stage[shared] - GAP * (diagrams.length - 1) - FRAME[shared] * diagrams.length;
  const needs = diagrams.map((size) => Math.max(size[shared], SMALLEST_PANE[shared] - FRAME[shared]));
  const canvases = divide(room, needs).map((length) => ({
    width: 0,
    height: 0,
    [shared]: length,
    [whole]: stage[whole] - FRAME[whole],
  }));
  const scales = diagrams.map((size, i) =>
    Math.min(canvases[i].width / size.width, canvases[i].height / size.height),
  );
  const shares = canvases.map((canvas) => canvas[shared] + FRAME[shared]);
  const parts = diagrams.map(
    (size, i) => clamp(canvases[i].width / size.width, 0, 1) * clamp(canvases[i].height / size.height, 0, 1),
  );
  return { ...form, scale: Math.max(Math.min(...scales), 0.01), shown: Math.min(...parts), canvases, shares };
}

/**
 * Each gets what it needs and an equal part of the rest. If that is too much, small needs are met first.
 * @param {number} room
 * @param {number[]} needs
 */
function divide(room, needs) {
  const spare = room - needs.reduce((sum, need) => sum + need, 0);
  if (spare >= 0) return needs.map((need) => need + spare / needs.length);
  const small = needs.filter((need) => need < room / needs.length);
  const left = room - small.reduce((sum, need) => sum + need, 0);
  return needs.map((need) => (small.includes(need) ? need : left / (needs.length - small.length)));
}

/**
 * The point of a diagram to put in the middle of its canvas, so that as many of `boxes` show as can.
 * @param {Size} diagram
 * @param {Size} view How much of the diagram the canvas holds.
 * @param {Rectangle[]} boxes
 */
export function openingCentre(diagram, view, boxes) {
  const x = centreOnAxis(
    diagram.width,
    view.width,
    boxes.map((box) => [box.x, box.x + box.width]),
  );
  const inView = boxes.filter((box) => Math.abs(box.x + box.width / 2 - x) < view.width / 2);
  const y = centreOnAxis(
    diagram.height,
    view.height,
    inView.map((box) => [box.y, box.y + box.height]),
  );
  return { x, y };
}

/**
 * @param {number} length
 * @param {number} view
 * @param {number[][]} spans The start and end of each box.
 */
function centreOnAxis(length, view, spans) {
  if (length <= view) return length / 2;
  let best = spans.slice(0, 1);
  for (const [first] of spans) {
    const shown = spans.filter(([start, end]) => start >= first && end <= first + view - GAP);
    if (shown.length > best.length) best = shown;
  }
  const ends = best.flat();
  const middle = ends.length ? (Math.min(...ends) + Math.max(...ends)) / 2 : 0;
  return clamp(middle, view / 2, length - view / 2);
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
export function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}
