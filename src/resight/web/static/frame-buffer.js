// Video frames that the server decodes, for unsupported formats and for reverse playback.

import { fetchJson } from "./api-client.js";
import { createElement } from "./dom.js";

const CHUNK_SECONDS = 2; // the duration that one request to /frames returns
const END_MARGIN_SECONDS = 0.01;

/** Added to a time, so that rounding does not select the frame before it. */
export const FRAME_TIME_EPSILON = 0.002;

export class FrameBuffer {
  #file;
  #handleLoad;
  #handleError;
  #chunks = new Map(); // chunk index -> { frames, abortController }

  /** `handleLoad()` is called when a chunk has loaded, and `handleError(error)` when one fails. */
  constructor(file, handleLoad, handleError) {
    this.#file = file;
    this.#handleLoad = handleLoad;
    this.#handleError = handleError;
  }

  /**
   * Return the image displayed at `time` in seconds, or null while it is loading.
   * `direction` is 1, -1 or 0, and selects the adjacent chunk to prefetch.
   */
  getFrame(time, direction) {
    const { duration } = this.#file;
    const lastTime = Math.max(0, duration - END_MARGIN_SECONDS);
    const index = Math.floor(Math.min(time, lastTime) / CHUNK_SECONDS);
    this.#evictChunks((otherIndex) => Math.abs(otherIndex - index) > 1);
    const { frames } = this.#requestChunk(index);
    if (!frames) return null;
    const nextIndex = index + direction;
    if (direction && nextIndex >= 0 && nextIndex * CHUNK_SECONDS < duration)
      this.#requestChunk(nextIndex);
    const frame = frames.findLast((candidate) => candidate.time <= time + FRAME_TIME_EPSILON);
    return (frame ?? frames[0]).image;
  }

  /** Discard every chunk and abort pending requests. */
  clear() {
    this.#evictChunks(() => true);
  }

  #evictChunks(shouldEvict) {
    for (const [index, chunk] of this.#chunks) {
      if (shouldEvict(index)) {
        chunk.abortController.abort();
        this.#chunks.delete(index);
      }
    }
  }

  #requestChunk(index) {
    if (!this.#chunks.has(index)) {
      const chunk = { frames: null, abortController: new AbortController() };
      this.#chunks.set(index, chunk);
      this.#loadChunk(chunk, index).then(this.#handleLoad, (error) => {
        if (!chunk.abortController.signal.aborted) this.#handleError(error);
      });
    }
    return this.#chunks.get(index);
  }

  async #loadChunk(chunk, index) {
    const { signal } = chunk.abortController;
    const encodedFrames = await fetchJson(
      `/api/media/${this.#file.id}/frames`,
      { start: index * CHUNK_SECONDS },
      { signal },
    );
    if (!encodedFrames.length) throw new Error("No frame could be decoded at this position.");
    chunk.frames = await Promise.all(encodedFrames.map(decodeFrame));
  }
}

function decodeFrame({ time, jpeg }) {
  return new Promise((resolve, reject) => {
    const image = createElement("img", { src: `data:image/jpeg;base64,${jpeg}` });
    image.onload = () => resolve({ time, image });
    image.onerror = reject;
  });
}
