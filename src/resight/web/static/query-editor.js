// Displays the query, and lets the user select a box or a time range in it.

import { buildApiUrl, fetchJson, LatestTaskRunner } from "./api-client.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { formatTime } from "./format.js";
import { getBoxCorners } from "./geometry.js";
import { createViewport } from "./media-viewports.js";

const MIN_DRAG_DISTANCE_PX = 8;
const WIDE_SCREEN_QUERY = "(width > 46rem)"; // as in the style sheets

export class QueryEditor {
  /** The response of /api/media/{id} with the selection's `box`, `startTime` and `timeRange`. */
  query = null;
  #viewport = null;
  #form;
  #submitSearch;
  #seekRunner = new LatestTaskRunner();

  /** `submitSearch(overrides)` must search for the values of `form`, with `overrides` applied. */
  constructor(form, submitSearch) {
    this.#form = form;
    this.#submitSearch = submitSearch;
    form.box.oninput = () => this.#outlineBox();
    form.from.oninput = () => this.#seekToStartField();
    getElement("seek-slider").oninput = ({ target }) =>
      this.#viewport.setTime(target.valueAsNumber);
    getElement("set-start-button").onclick = () => this.#copyCurrentTime(form.from);
    getElement("set-end-button").onclick = () => this.#copyCurrentTime(form.to);
    getElement("draw-box-button").onclick = () => this.#setTouchDrawing(!this.#isTouchDrawing);
    getElement("query-selection").open = matchMedia(WIDE_SCREEN_QUERY).matches;
    getElement("clear-selection-button").onclick = () =>
      submitSearch({ box: "", from: "", to: "" });
  }

  clear() {
    this.#viewport?.releaseMedia();
    setChildren(getElement("query-viewport"));
    this.#viewport = null;
    this.query = null;
    getElement("query-editor").hidden = true;
  }

  pause() {
    getElement("query-viewport").querySelector("audio")?.pause();
  }

  /** Show `file`, a response of /api/media/{id}, with the selection of the route `parameters`. */
  async showQuery(file, parameters, signal) {
    if (!this.query) {
      this.query = file;
      this.#renderQuery();
    }
    this.#outlineBox();
    const [start, end] = await Promise.all([
      parseTime(parameters.from, signal),
      parseTime(parameters.to, signal),
    ]);
    this.query = {
      ...this.query,
      box: this.#parseBox(),
      startTime: start ?? 0,
      timeRange: { start, end },
    };
    this.#seek(this.query.startTime);
  }

  #renderQuery() {
    const { query } = this;
    this.#viewport = createViewport(query, 0);
    const isAudio = query.kind === "audio";
    if (isAudio) {
      const src = buildApiUrl(`/api/media/${query.id}/file`);
      setChildren(getElement("query-viewport"), createElement("audio", { controls: true, src }));
    } else {
      this.#viewport.element.onpointerdown = (event) => this.#startDrag(event);
      setChildren(getElement("query-viewport"), this.#viewport.element);
    }
    setChildren(
      getElement("query-warning"),
      query.problem && `This file is damaged: ${query.problem}.`,
    );
    getElement("query-editor").hidden = false;
    getElement("box-selection").hidden = isAudio;
    getElement("time-range").hidden = query.kind === "image";
    getElement("seek-slider").max = query.duration;
    this.#setTouchDrawing(false);
  }

  /** While `isEnabled`, a finger draws a box on the query instead of scrolling the page. */
  #setTouchDrawing(isEnabled) {
    getElement("draw-box-button").ariaPressed = isEnabled;
    getElement("query-viewport").classList.toggle("drawing", isEnabled);
  }

  get #isTouchDrawing() {
    return getElement("draw-box-button").ariaPressed === "true";
  }

  #seek(time) {
    getElement("seek-slider").value = time;
    if (this.query.kind !== "image") this.#viewport.setTime(time);
  }

  #seekToStartField() {
    const seekToStart = async (signal) =>
      this.#seek((await parseTime(this.#form.from.value, signal)) ?? 0);
    // A partly typed time is invalid, and needs no error message.
    this.#seekRunner.run(seekToStart, () => {});
  }

  #copyCurrentTime(field) {
    field.value = formatTime(this.#viewport.time);
  }

  #parseBox() {
    const values = this.#form.box.value.split(/[,;\s]+/).map(Number.parseFloat);
    return values.length === 4 && values.every(Number.isFinite) ? values : null;
  }

  #outlineBox() {
    const box = this.#parseBox();
    this.#viewport.setOutlines({ matched: [box && getBoxCorners(box)] });
  }

  #getPixelPosition(event) {
    const [x, y] = this.#viewport.getPointerPosition(event);
    return [Math.round(x * this.query.width), Math.round(y * this.query.height)];
  }

  /** Update the box while the pointer moves, and search on release. A click changes nothing. */
  #startDrag(downEvent) {
    if (downEvent.pointerType === "touch" && !this.#isTouchDrawing) return;
    const { element } = this.#viewport;
    const [startX, startY] = this.#getPixelPosition(downEvent);
    let isDragging = false;
    element.setPointerCapture(downEvent.pointerId);
    element.onpointermove = (event) => {
      const distance = Math.hypot(
        event.clientX - downEvent.clientX,
        event.clientY - downEvent.clientY,
      );
      isDragging ||= distance >= MIN_DRAG_DISTANCE_PX;
      if (!isDragging) return;
      const [x, y] = this.#getPixelPosition(event);
      const box = [
        Math.min(startX, x),
        Math.min(startY, y),
        Math.abs(x - startX),
        Math.abs(y - startY),
      ];
      this.#form.box.value = box.join(",");
      this.#outlineBox();
    };
    element.onpointerup = () => {
      element.onpointermove = null;
      element.onpointerup = null;
      if (!isDragging) return;
      this.#setTouchDrawing(false);
      const isVideo = this.query.kind === "video";
      this.#submitSearch(isVideo ? { from: this.#viewport.time.toFixed(2) } : {});
    };
  }
}

/** Return the seconds that the server parses from `text`, or null if `text` is empty. */
async function parseTime(text, signal) {
  return text ? await fetchJson("/api/time", { text }, { signal }) : null;
}
