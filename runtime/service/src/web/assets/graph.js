// Draws an action's stages as cards from left to right, joined by their shuffles.

import { h, svg } from "./dom.js";
import * as format from "./format.js";
import { badge, bar } from "./widgets.js";

/** @import { Stage } from "../wire.js" */
/** @typedef {{stage: Stage, column: number, x: number, y: number, height: number}} Card */

// In pixels; job.css lays out a card's inside to fit.
const WIDTH = 300;
const CARD_FRAME = 86;
const OPERATOR_HEIGHT = 22;
const GAP_X = 64;
const GAP_Y = 16;
const TRACK_HEIGHT = 10;
const MAX_OPERATORS = 10;

/** @param {number} stage */
export function stageColour(stage) {
  return `var(--stage-${stage % 6})`;
}

/**
 * @param {Stage[]} stages Parents first.
 * @param {number | undefined} selected
 * @param {(stage: number) => void} select
 */
export function graph(stages, selected, select) {
  const { cards, width, height } = layOut(stages);
  /** @type {Map<Card, number>} An edge that passes other columns runs in a track beneath them all. */
  const tracks = new Map();
  const edges = [...cards.values()].flatMap((to) => {
    // The nearest arrive highest, so that edges from the tracks do not cross them.
    const parents = to.stage.parents.flatMap((id) => cards.get(id) ?? []).sort((a, b) => b.column - a.column);
    return parents.map((from, index) => {
      const isLong = to.column - from.column > 1;
      if (isLong && !tracks.has(from)) tracks.set(from, height + TRACK_HEIGHT * (tracks.size + 1));
      const arrival = to.y + (to.height * (index + 1)) / (parents.length + 1);
      const d = edge(from, to.x, arrival, isLong ? tracks.get(from) : undefined);
      const isSelected = [from.stage.id, to.stage.id].some((id) => id === selected);
      return svg("path", { d, class: isSelected && "selected" });
    });
  });
  const size = { width, height: height + TRACK_HEIGHT * tracks.size + 2 };
  return h(
    "div",
    { class: "graph", style: `width: ${size.width}px; height: ${size.height}px` },
    svg("svg", { ...size, "aria-hidden": "true" }, edges),
    [...cards.values()].map((card) => stageCard(card, card.stage.id === selected, select)),
  );
}

/**
 * Puts each stage just left of its leftmost child, and centres each column.
 * @param {Stage[]} stages
 */
function layOut(stages) {
  /** @type {Map<number, number>} */
  const depths = new Map();
  for (const { id, parents } of stages.toReversed()) {
    const depth = depths.get(id) ?? 0;
    for (const parent of parents) depths.set(parent, Math.max(depths.get(parent) ?? 0, depth + 1));
  }
  const deepest = Math.max(...stages.map(({ id }) => depths.get(id) ?? 0));
  /** @type {Map<number, Card>} */
  const cards = new Map();
  /** @type {number[]} */
  const filled = Array(deepest + 1).fill(0);
  for (const stage of stages) {
    const column = deepest - (depths.get(stage.id) ?? 0);
    const height = CARD_FRAME + OPERATOR_HEIGHT * Math.min(stage.operators.length, MAX_OPERATORS);
    const y = filled[column] ?? 0;
    cards.set(stage.id, { stage, column, x: column * (WIDTH + GAP_X), y, height });
    filled[column] = y + height + GAP_Y;
  }
  const tallest = Math.max(...filled);
  for (const card of cards.values()) card.y += (tallest - (filled[card.column] ?? 0)) / 2;
  return { cards, width: filled.length * (WIDTH + GAP_X) - GAP_X, height: tallest - GAP_Y };
}

/**
 * An arrow from a card's right side to a point.
 * @param {Card} from
 * @param {number} x
 * @param {number} y
 * @param {number | undefined} track
 */
function edge(from, x, y, track) {
  const [startX, startY] = [from.x + WIDTH, from.y + from.height / 2];
  /** @type {(x1: number, y1: number, x2: number, y2: number) => string} */
  const bend = (x1, y1, x2, y2) => `C ${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
  const course =
    track === undefined
      ? bend(startX, startY, x - 8, y)
      : `${bend(startX, startY, startX + GAP_X, track)} H ${x - GAP_X} ${bend(x - GAP_X, track, x - 8, y)}`;
  return `M ${startX} ${startY} ${course} H ${x - 2} m -5 -4 l 5 4 l -5 4`;
}

/**
 * @param {Card} card
 * @param {boolean} isSelected
 * @param {(stage: number) => void} select
 */
function stageCard({ stage, x, y, height }, isSelected, select) {
  const operators = stage.operators.map(({ name, site, cached }) =>
    h(
      "span",
      { class: "operator", title: `${name} at ${site}` },
      h("b", {}, name),
      cached && h("span", { class: "chip cached" }, "cached"),
      h("span", { class: "muted last" }, site.replace(/^.*\//, "").replace(/(:\d+):\d+$/, "$1")),
    ),
  );
  if (operators.length > MAX_OPERATORS) {
    const hidden = operators.length - MAX_OPERATORS + 1;
    operators.splice(MAX_OPERATORS / 2, hidden, h("span", { class: "operator muted" }, `… ${hidden} more`));
  }
  const tasks = format.count(stage.tasks, "task");
  return h(
    "button",
    {
      type: "button",
      class: `stage ${stage.state}`,
      "data-key": stage.id,
      "aria-pressed": String(isSelected),
      style: `left: ${x}px; top: ${y}px; width: ${WIDTH}px; height: ${height}px; --stage: ${stageColour(stage.id)}`,
      onclick: () => select(stage.id),
    },
    h("span", { class: "title" }, h("strong", {}, `Stage ${stage.id}`), badge(stage.state)),
    h("span", { class: "operators" }, operators),
    bar(stage.tasks_done, stage.skipped ? 0 : stage.tasks, stage.state),
    h(
      "span",
      { class: "tally muted" },
      h("span", {}, stage.skipped ? `${tasks} not needed` : `${format.number(stage.tasks_done)} / ${tasks}`),
      h("span", {}, stage.started_ms !== null && format.duration(format.elapsed(stage))),
    ),
  );
}
