// Plays a file's audio in step with the viewer's clock. The server decodes it, in any format.

import { buildApiUrl } from "./api-client.js";

const CHUNK_SECONDS = 4; // the length of a response of /api/media/{id}/audio
const MAX_DRIFT_SECONDS = 0.12;

let context = null; // browsers allow one to start only after a user's gesture

export class AudioPlayer {
  #fileId;
  #buffersByIndex = new Map(); // null while a chunk is loading, or if it has no audio
  #sourcesByIndex = new Map();
  #anchor = null; // { contextTime, fileTime, speed } at which playback started

  constructor(fileId) {
    this.#fileId = fileId;
  }

  /** Play from `time` seconds at `speed`, or stop unless that is positive. Call on every frame. */
  setTime(time, speed) {
    if (speed <= 0) {
      this.stop();
      return;
    }
    context ??= new AudioContext();
    if (this.#anchor?.speed !== speed || Math.abs(this.#getTime() - time) > MAX_DRIFT_SECONDS) {
      this.stop();
      this.#anchor = { contextTime: context.currentTime, fileTime: time, speed };
    }
    const currentIndex = Math.floor(time / CHUNK_SECONDS);
    for (const index of this.#buffersByIndex.keys()) {
      if (Math.abs(index - currentIndex) > 1) this.#buffersByIndex.delete(index);
    }
    for (const index of [currentIndex, currentIndex + 1]) {
      if (!this.#buffersByIndex.has(index)) this.#loadChunk(index);
      if (this.#buffersByIndex.get(index) && !this.#sourcesByIndex.has(index)) {
        this.#scheduleChunk(index);
      }
    }
  }

  stop() {
    for (const source of this.#sourcesByIndex.values()) source?.stop();
    this.#sourcesByIndex.clear();
    this.#anchor = null;
  }

  #getTime() {
    const { contextTime, fileTime, speed } = this.#anchor;
    return fileTime + speed * (context.currentTime - contextTime);
  }

  async #loadChunk(index) {
    this.#buffersByIndex.set(index, null);
    const url = buildApiUrl(`/api/media/${this.#fileId}/audio`, { start: index * CHUNK_SECONDS });
    const buffer = await fetch(url)
      .then((response) => response.arrayBuffer())
      .then((data) => context.decodeAudioData(data))
      .catch(() => null); // the file has no audio here, so the picture plays in silence
    this.#buffersByIndex.set(index, buffer);
  }

  #scheduleChunk(index) {
    const { speed } = this.#anchor;
    const buffer = this.#buffersByIndex.get(index);
    const source = new AudioBufferSourceNode(context, { buffer, playbackRate: speed });
    const secondsAhead = index * CHUNK_SECONDS - this.#getTime();
    source.connect(context.destination);
    source.start(
      context.currentTime + Math.max(0, secondsAhead / speed),
      Math.max(0, -secondsAhead),
    );
    this.#sourcesByIndex.set(index, source);
    // The entry remains, so that the chunk is not scheduled again, but its samples are released.
    source.onended = () => {
      if (this.#sourcesByIndex.get(index) === source) this.#sourcesByIndex.set(index, null);
    };
  }
}
