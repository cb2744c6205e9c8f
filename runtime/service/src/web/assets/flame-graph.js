// One stage's profile as a flame graph, with each call beneath its caller and as wide as its time.

import { h, render } from "./dom.js";
import { checkboxField } from "./form.js";
import * as format from "./format.js";
import { table } from "./widgets.js";

/** @import { Column } from "./widgets.js" */
/** @import { Frame, StageProfile } from "../wire.js" */

/**
 * @typedef {object} Call
 * @property {Frame} frame
 * @property {number} micros With all that it called.
 * @property {Map<string, Call>} callees
 */
/** @typedef {{frames: Frame[], micros: number}} Stack The outermost call first. */
/** @typedef {{frame: Frame, self: number, total: number}} FunctionTime In microseconds. */

const ROW_PIXELS = 22;
/** A call with a smaller share of the view is too narrow to draw. */
const MIN_DRAWN_SHARE = 0.002;
/** Library functions with a smaller share in themselves are left out unless asked for: dozens only pass a call on. */
const MIN_LIBRARY_SHARE = 0.01;
const MAX_FUNCTIONS = 12;

export class FlameGraph {
  #drawing = h("div", { class: "flame", role: "group", "aria-label": "Flame graph" });
  /** Has the whole name of the call that was last clicked, which its box may cut. */
  #caption = h("p", { class: "flame-caption" });
  #functions = h("div");
  #showsAll = h("input", { type: "checkbox" });
  /** @type {Stack[]} */
  #stacks = [];
  /** @type {Set<Frame>} */
  #minor = new Set();
  #root = callTree([]);
  /** @type {string[]} The names from the root to the call that fills the width. */
  #zoom = [];
  #stage = -1;

  constructor() {
    const key = (/** @type {string} */ origin, /** @type {string} */ text) => h("span", { class: `key ${origin}` }, text);
    const keys = [key("job", "the job and its crates"), key("library", "Rust's library and the SDK"), key("host", "the host")];
    this.#showsAll.onchange = () => this.#draw();
    const option = checkboxField("Show every library call", this.#showsAll);
    this.element = h(
      "div",
      {},
      this.#drawing,
      this.#caption,
      h("p", { class: "flame-keys muted" }, keys, option, h("span", { class: "last" }, "Click a call to zoom in, and the top row to zoom out")),
      this.#functions,
    );
  }

  /**
   * @param {Frame[]} frames
   * @param {StageProfile} profile
   */
  show(frames, profile) {
    if (profile.stage !== this.#stage) {
      this.#zoom = [];
      render(this.#caption);
    }
    this.#stage = profile.stage;
    this.#stacks = profile.samples.map((sample, index) => ({
      frames: sample.flatMap((at) => frames[at] ?? []),
      micros: profile.weights[index] ?? 0,
    }));
    const times = functionTimes(this.#stacks);
    const minor = times.filter(({ frame, self }) => frame.origin === "library" && self < MIN_LIBRARY_SHARE * profile.endValue);
    this.#minor = new Set(minor.map(({ frame }) => frame));
    render(this.#functions, functionsTable(times, profile.endValue));
    this.#draw();
  }

  #draw() {
    const isShown = (/** @type {Frame} */ frame) => this.#showsAll.checked || !this.#minor.has(frame);
    this.#root = callTree(this.#stacks.map(({ frames, micros }) => ({ frames: frames.filter(isShown), micros })));
    /** @type {HTMLElement[]} */
    const boxes = [];
    let rows = 0;
    /** @type {(call: Call, path: string[], left: number, width: number) => void} In shares of the view. */
    const place = (call, path, left, width) => {
      boxes.push(this.#box(call, path, left, width));
      rows = Math.max(rows, path.length + 1);
      const zoomed = call.callees.get(this.#zoom[path.length] ?? "");
      if (zoomed) return place(zoomed, [...path, zoomed.frame.name], 0, 1);
      for (const callee of [...call.callees.values()].sort((a, b) => b.micros - a.micros)) {
        const share = (width * callee.micros) / call.micros;
        if (share >= MIN_DRAWN_SHARE) place(callee, [...path, callee.frame.name], left, share);
        left += share;
      }
    };
    place(this.#root, [], 0, 1);
    this.#drawing.style.height = `${rows * ROW_PIXELS}px`;
    render(this.#drawing, boxes);
  }

  /**
   * @param {Call} call
   * @param {string[]} path
   * @param {number} left
   * @param {number} width
   */
  #box({ frame, micros }, path, left, width) {
    const about = `${frame.name}: ${describe(micros, this.#root.micros)}`;
    const onclick = () => {
      this.#zoom = path;
      render(this.#caption, about);
      this.#draw();
    };
    const style = `top: ${path.length * ROW_PIXELS}px; left: ${100 * left}%; width: ${100 * width}%`;
    return h("button", { type: "button", class: frame.origin, "data-key": path.join("\n"), title: about, style, onclick }, frame.name);
  }
}

/** @param {Stack[]} stacks */
function callTree(stacks) {
  /** @type {Call} */
  const root = { frame: { name: "all tasks", origin: "library" }, micros: 0, callees: new Map() };
  for (const { frames, micros } of stacks) {
    root.micros += micros;
    let caller = root;
    for (const frame of frames) {
      const call = caller.callees.get(frame.name) ?? { frame, micros: 0, callees: new Map() };
      caller.callees.set(frame.name, call);
      call.micros += micros;
      caller = call;
    }
  }
  return root;
}

/**
 * By the time in each function itself, the most first.
 * @param {Stack[]} stacks
 */
function functionTimes(stacks) {
  /** @type {Map<Frame, FunctionTime>} */
  const times = new Map();
  for (const { frames, micros } of stacks) {
    // A function that calls itself counts once.
    for (const frame of new Set(frames)) {
      const time = times.get(frame) ?? { frame, self: 0, total: 0 };
      times.set(frame, time);
      time.total += micros;
      if (frame === frames.at(-1)) time.self += micros;
    }
  }
  return [...times.values()].sort((a, b) => b.self - a.self);
}

/**
 * @param {FunctionTime[]} times
 * @param {number} whole
 */
function functionsTable(times, whole) {
  /** @type {Column<FunctionTime>[]} */
  const columns = [
    { title: "Function", kind: "wrap", cell: ({ frame }) => h("code", { class: `key ${frame.origin}` }, frame.name) },
    { title: "Self", kind: "number", cell: ({ self }) => describe(self, whole) },
    { title: "Total, with its calls", kind: "number", cell: ({ total }) => describe(total, whole) },
  ];
  return table("Top functions", columns, times.slice(0, MAX_FUNCTIONS).filter(({ self }) => self > 0));
}

/**
 * @param {number} micros
 * @param {number} whole
 */
function describe(micros, whole) {
  return `${format.duration(micros / 1000)}, ${((100 * micros) / whole).toFixed(1)}%`;
}
