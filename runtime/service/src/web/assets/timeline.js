// The tasks of a job against time, on a canvas, so that their number hardly matters.

import { h, render } from "./dom.js";
import * as format from "./format.js";
import { stageColour } from "./graph.js";
import { arrange, runAt } from "./lanes.js";

/** @import { Band, Run } from "./lanes.js" */
/** @import { Task } from "../wire.js" */

// In pixels.
const LABEL_WIDTH = 116;
const AXIS_HEIGHT = 24;
const BAND_PADDING = 7;
const MIN_LABEL_HEIGHT = 16;
const MAX_HEIGHT = 4000;
/** The closest zoom, in milliseconds. */
const MIN_VIEW_MILLIS = 5;

export class Timeline {
  #canvas = h("canvas", { tabindex: 0, role: "img" });
  #caption = h("span", { class: "muted" });
  #tip = h("div", { class: "tip", hidden: true });
  #brush = h("div", { class: "brush", hidden: true });
  /** @type {Band[]} */
  #bands = [];
  #length = 1;
  /** @type {{from: number, span: number} | null} Null shows all, however the job grows. */
  #zoom = null;
  /** @type {{top: number, bottom: number, runs: Run[]}[]} The lanes as last drawn. */
  #drawn = [];
  /** @type {number | null} */
  #dragStart = null;

  /**
   * @param {(task: Task) => void} select
   * @param {AbortSignal} signal
   */
  constructor(select, signal) {
    /** @type {(text: string, name: string, onclick: () => void) => HTMLElement} */
    const button = (text, name, onclick) => h("button", { type: "button", "aria-label": name, onclick }, text);
    const controls = h(
      "span",
      { class: "segments last" },
      button("−", "Zoom out", () => this.#move(2, 0)),
      button("+", "Zoom in", () => this.#move(0.5, 0)),
      button("Fit", "Fit the whole job", () => this.#look(0, Infinity)),
    );
    const key = (/** @type {string} */ kind, /** @type {string} */ text) => h("span", { class: `key ${kind}` }, text);
    this.element = h(
      "section",
      { class: "panel", hidden: true },
      h("header", {}, h("h2", {}, "Timeline"), this.#caption, controls),
      h("div", { class: "timeline" }, this.#canvas, this.#brush, this.#tip),
      h(
        "footer",
        { class: "muted" },
        key("by-stage", "a task, in its stage's colour"),
        key("failed", "failed or lost"),
        key("cancelled", "stopped"),
        key("repeated", "retry or speculative copy"),
        h("span", { class: "last" }, "Drag to zoom, or use + − ← → 0"),
      ),
    );
    this.#listen(select);
    const resized = new ResizeObserver(() => this.#draw());
    const themed = new MutationObserver(() => this.#draw());
    resized.observe(this.#canvas);
    themed.observe(document.documentElement, { attributeFilter: ["style"] });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw(), { signal });
    signal.addEventListener("abort", () => [resized, themed].forEach((observer) => observer.disconnect()));
  }

  /**
   * @param {Task[]} tasks
   * @param {string} prefix Goes before the number of tasks.
   */
  show(tasks, prefix) {
    ({ bands: this.#bands, length: this.#length } = arrange(tasks));
    const about = `${prefix}${format.count(tasks.length, "task")} on ${format.count(this.#bands.length, "worker")}`;
    const lanes = Math.max(0, ...this.#bands.map((band) => band.lanes.length));
    this.#caption.textContent = `${about}, at most ${format.number(lanes)} at once on a worker`;
    this.#canvas.ariaLabel = `Timeline of ${about}`;
    this.#draw();
  }

  get #view() {
    return this.#zoom ?? { from: 0, span: this.#length };
  }

  /** Milliseconds to a pixel. */
  get #scale() {
    return this.#view.span / (this.#canvas.clientWidth - LABEL_WIDTH);
  }

  /** @param {number} x */
  #timeAt(x) {
    return this.#view.from + (x - LABEL_WIDTH) * this.#scale;
  }

  /**
   * @param {number} from
   * @param {number} wanted
   */
  #look(from, wanted) {
    const span = Math.max(wanted, MIN_VIEW_MILLIS);
    this.#zoom = span >= this.#length ? null : { from: Math.max(0, Math.min(from, this.#length - span)), span };
    this.#draw();
  }

  /**
   * @param {number} factor Multiplies the time in view, about its middle.
   * @param {number} shift In shares of the view.
   */
  #move(factor, shift) {
    const { from, span } = this.#view;
    this.#look(from + span * ((1 - factor) / 2 + shift), span * factor);
  }

  /** @param {(task: Task) => void} select */
  #listen(select) {
    const canvas = this.#canvas;
    /** @type {Record<string, [number, number]>} */
    const moves = { "+": [0.5, 0], "=": [0.5, 0], "-": [2, 0], 0: [Infinity, 0], ArrowLeft: [1, -0.2], ArrowRight: [1, 0.2] };
    canvas.onkeydown = (event) => {
      const move = moves[event.key];
      if (!move || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      this.#move(...move);
    };
    canvas.onpointerdown = (event) => {
      this.#dragStart = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      const start = this.#dragStart;
      this.#hover(start === null ? this.#taskAt(event) : undefined, event);
      if (start === null) return;
      this.#brush.style.cssText = `left: ${Math.min(start, event.offsetX)}px; width: ${Math.abs(start - event.offsetX)}px`;
      this.#brush.hidden = false;
    };
    canvas.onpointerup = (event) => {
      const start = this.#dragStart ?? event.offsetX;
      const width = Math.abs(start - event.offsetX);
      const task = this.#taskAt(event);
      if (width > 4) this.#look(this.#timeAt(Math.min(start, event.offsetX)), width * this.#scale);
      else if (task) select(task);
    };
    canvas.onlostpointercapture = canvas.onpointerleave = () => {
      this.#dragStart = null;
      this.#brush.hidden = this.#tip.hidden = true;
    };
  }

  /** @param {PointerEvent} event */
  #taskAt({ offsetX: x, offsetY: y }) {
    const lane = this.#drawn.find(({ top, bottom }) => top <= y && y < bottom);
    return lane && x >= LABEL_WIDTH ? runAt(lane.runs, this.#timeAt(x), 2 * this.#scale)?.task : undefined;
  }

  /**
   * @param {Task | undefined} task
   * @param {PointerEvent} event
   */
  #hover(task, { offsetX: x, offsetY: y }) {
    this.#tip.hidden = !task;
    if (!task) return;
    const run = task.speculative ? ", speculative copy" : task.attempt > 1 ? `, run ${task.attempt}` : "";
    render(
      this.#tip,
      h("strong", {}, `Stage ${task.stage}, partition ${task.partition}${run}`),
      h("span", {}, `${task.state} · ${format.duration(format.taskTime(task))} · ${format.count(task.figures.records_in, "record")} in`),
      h("span", {}, `on ${task.worker}`),
    );
    const left = Math.min(x + 12, this.#canvas.clientWidth - this.#tip.offsetWidth);
    this.#tip.style.cssText = `left: ${left}px; top: ${y + 16}px`;
  }

  #draw() {
    const canvas = this.#canvas;
    const context = canvas.getContext("2d");
    const width = canvas.clientWidth;
    if (!context || width <= LABEL_WIDTH) return;
    const lanes = this.#bands.reduce((sum, band) => sum + band.lanes.length, 0);
    const laneHeight = Math.max(3, Math.min(22, Math.floor(400 / lanes)));
    /** @param {Band} band */
    const natural = (band) => Math.max(MIN_LABEL_HEIGHT, band.lanes.length * laneHeight) + 2 * BAND_PADDING;
    const whole = this.#bands.reduce((sum, band) => sum + natural(band), 0);
    const squeeze = Math.min(1, MAX_HEIGHT / whole);
    const height = AXIS_HEIGHT + whole * squeeze;
    canvas.style.height = `${height}px`;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `12px ${getComputedStyle(canvas).fontFamily}`;
    context.textBaseline = "middle";
    const colour = palette(canvas);

    this.#drawAxis(context, colour, width, height);
    this.#drawn = [];
    let top = AXIS_HEIGHT;
    for (const band of this.#bands) {
      const bandHeight = natural(band) * squeeze;
      context.fillStyle = colour("var(--line)");
      context.fillRect(0, Math.round(top), width, 1);
      context.fillStyle = colour("var(--text)");
      if (bandHeight >= MIN_LABEL_HEIGHT) context.fillText(shorten(band.worker), 0, top + bandHeight / 2);
      for (const [index, runs] of band.lanes.entries()) {
        const y = top + (BAND_PADDING + index * laneHeight) * squeeze;
        this.#drawn.push({ top: y, bottom: y + laneHeight * squeeze, runs });
        this.#drawLane(context, colour, runs, y, (laneHeight - (laneHeight > 8 ? 3 : 1)) * squeeze);
      }
      top += bandHeight;
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {(css: string) => string} colour
   * @param {number} width
   * @param {number} height
   */
  #drawAxis(context, colour, width, height) {
    const { from, span } = this.#view;
    const step = tickStep(100 * this.#scale);
    for (let time = Math.ceil(from / step) * step; time <= from + span; time += step) {
      const x = Math.round(LABEL_WIDTH + (time - from) / this.#scale);
      const label = step < 1000 && time >= 10_000 ? `${time / 1000} s` : format.duration(time);
      context.fillStyle = colour("var(--line)");
      context.fillRect(x, 4, 1, height);
      context.fillStyle = colour("var(--muted)");
      if (x + 5 + context.measureText(label).width < width) context.fillText(label, x + 5, AXIS_HEIGHT / 2);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {(css: string) => string} colour
   * @param {Run[]} runs
   * @param {number} y
   * @param {number} height
   */
  #drawLane(context, colour, runs, y, height) {
    const { from, span } = this.#view;
    const scale = this.#scale;
    let painted = 0;
    for (const { task, start, end } of runs) {
      if (end < from) continue;
      if (start > from + span) break;
      const isBroken = task.state === "failed" || task.state === "lost";
      const isRepeat = task.attempt > 1 || task.speculative;
      const isNotable = isBroken || isRepeat;
      const leastWidth = isNotable ? 3 : 1;
      // A short task at the very end, as a failure often is, must not fall off the edge.
      const left = Math.round(LABEL_WIDTH + Math.min(Math.max(0, start - from) / scale, span / scale - leastWidth));
      const right = Math.max(left + leastWidth, Math.round(LABEL_WIDTH + Math.min(span, end - from) / scale));
      // Most tasks of a large job lie within pixels that are already painted.
      const x = isNotable ? left : Math.max(left, painted);
      if (right <= x) continue;
      painted = right;
      const width = right - x - (right - x > 3 ? 1 : 0);
      const css = isBroken ? "var(--failed)" : task.state === "cancelled" ? "var(--stopped)" : stageColour(task.stage);
      context.fillStyle = colour(css);
      context.globalAlpha = task.state === "running" ? 0.5 : 1;
      context.fillRect(x, y, width, height);
      context.globalAlpha = 1;
      if (!isRepeat) continue;
      context.fillStyle = colour("var(--text)");
      context.fillRect(x, y + height * 0.75, width, height / 4);
    }
  }
}

/**
 * Resolves the style sheet's colours for the present theme, which a canvas cannot do itself.
 * @param {HTMLElement} element
 */
function palette(element) {
  /** @type {Map<string, string>} */
  const known = new Map();
  return (/** @type {string} */ css) => {
    if (!known.has(css)) {
      element.style.color = css;
      known.set(css, getComputedStyle(element).color);
    }
    return known.get(css) ?? css;
  };
}

/**
 * The shortest round time of at least `least` milliseconds.
 * @param {number} least
 */
function tickStep(least) {
  const steps = [1, 1000, 60_000, 3_600_000].flatMap((unit) =>
    (unit === 1 ? [1, 2, 5, 10, 20, 50, 100, 200, 500] : [1, 2, 5, 10, 15, 30]).map((count) => count * unit),
  );
  return steps.find((step) => step >= least) ?? least;
}

/** @param {string} name */
function shorten(name) {
  return name.length > 14 ? `${name.slice(0, 6)}…${name.slice(-7)}` : name;
}
