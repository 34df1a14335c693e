// The element that displays an image or a video, with outlines, zoom and an optional overlay.

import { createDiv } from "./dom.js";
import { clamp, computeHomography } from "./geometry.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const ZOOM_FACTOR = 4;
const PAN_STEP = 0.1; // as a fraction of the viewport
const PAN_DIRECTIONS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

export class Viewport {
  #file;
  #mediaLayer;
  #zoomLayer;
  #overlayLayer = createDiv("overlay-layer");
  #outlineLayer = document.createElementNS(SVG_NAMESPACE, "svg");
  #resizeObserver = null;

  /** `file` has a `width` and a `height` in pixels. `mediaElements` are stacked, last on top. */
  constructor(file, ...mediaElements) {
    this.#file = file;
    this.#outlineLayer.setAttribute("viewBox", `0 0 ${file.width} ${file.height}`);
    this.#outlineLayer.setAttribute("preserveAspectRatio", "none");
    this.#mediaLayer = createDiv("media-layer", mediaElements, this.#outlineLayer);
    this.#zoomLayer = createDiv("zoom-layer", this.#mediaLayer, this.#overlayLayer);
    this.element = createDiv("viewport", this.#zoomLayer);
    this.element.style.setProperty("--aspect-ratio", file.width / file.height);
  }

  /**
   * Replace the outlines. `outlinesByClass` maps a CSS class to a list of polygons, whose
   * corners are in the file's pixels. Falsy polygons are omitted.
   */
  setOutlines(outlinesByClass) {
    const polygons = Object.entries(outlinesByClass).flatMap(([className, outlines]) =>
      outlines.filter(Boolean).map((corners) => createPolygon(className, corners)),
    );
    this.#outlineLayer.replaceChildren(...polygons);
  }

  /** Return the position of a pointer event as [x, y], each from 0 to 1. */
  getPointerPosition({ clientX, clientY }) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    return [clamp((clientX - left) / width, 0, 1), clamp((clientY - top) / height, 0, 1)];
  }

  /** Zoom in on `origin`, an [x, y] from 0 to 1, or zoom out if it is null. */
  setZoom(origin) {
    const { style } = this.#zoomLayer;
    style.transform = origin ? `scale(${ZOOM_FACTOR})` : "";
    if (origin) style.transformOrigin = `${100 * origin[0]}% ${100 * origin[1]}%`;
  }

  /**
   * Move the media of the viewport `source` on top of this one's, so that `sourceCorners` align
   * with `targetCorners`. Corners are in the pixels of their own file.
   */
  addOverlay(source, sourceCorners, targetCorners) {
    this.#resizeObserver?.disconnect();
    // Moving a video element interrupts its playback.
    const layer = source.#mediaLayer;
    if (layer.parentNode !== this.#overlayLayer) this.#overlayLayer.append(layer);
    this.#resizeObserver = new ResizeObserver(() => {
      if (!this.element.clientWidth) return;
      layer.style.transform = computeHomography(
        this.#convertToCssPixels(sourceCorners, source.#file),
        this.#convertToCssPixels(targetCorners, this.#file),
      );
    });
    this.#resizeObserver.observe(this.element);
  }

  /** Return the media of the viewport `source` to it, if it is overlaid on this one. */
  removeOverlay(source) {
    this.#resizeObserver?.disconnect();
    const layer = source.#mediaLayer;
    layer.style.transform = "";
    if (layer.parentNode !== source.#zoomLayer) source.#zoomLayer.prepend(layer);
  }

  #convertToCssPixels(points, { width, height }) {
    const { clientWidth, clientHeight } = this.element;
    return points.map(([x, y]) => [(x / width) * clientWidth, (y / height) * clientHeight]);
  }
}

function createPolygon(className, corners) {
  const polygon = document.createElementNS(SVG_NAMESPACE, "polygon");
  polygon.setAttribute("points", corners.join(" "));
  polygon.setAttribute("class", className);
  return polygon;
}

/**
 * Make a click zoom all `viewports` in on one position, which then follows the pointer.
 * @returns {(event: KeyboardEvent) => boolean} A handler for Z and the arrow keys, which returns
 *   whether it used the key.
 */
export function synchronizeZoom(viewports) {
  let origin = null;

  function setOrigin(position) {
    origin = position?.map((coordinate) => clamp(coordinate, 0, 1));
    for (const viewport of viewports) viewport.setZoom(origin);
  }

  for (const viewport of viewports) {
    const { element } = viewport;
    element.classList.add("zoomable");
    element.onclick = (event) => setOrigin(origin ? null : viewport.getPointerPosition(event));
    element.onpointermove = (event) => {
      if (origin) setOrigin(viewport.getPointerPosition(event));
    };
  }

  return function handleZoomKey(event) {
    const direction = PAN_DIRECTIONS[event.key];
    if (event.key.toLowerCase() === "z") {
      setOrigin(origin ? null : [0.5, 0.5]);
    } else if (origin && direction) {
      setOrigin(origin.map((coordinate, axis) => coordinate + PAN_STEP * direction[axis]));
    } else {
      return false;
    }
    event.preventDefault();
    return true;
  };
}
