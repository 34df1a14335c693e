// Viewports for still frames and for videos. The server decodes what the browser cannot play.

import { buildApiUrl, buildThumbnailUrl } from "./api-client.js";
import { createElement } from "./dom.js";
import { FRAME_TIME_EPSILON, FrameBuffer } from "./frame-buffer.js";
import { clamp } from "./geometry.js";
import { Viewport } from "./viewport.js";

const AUDIO_VIEWPORT_SIZE = { width: 16, height: 3 };
const MAX_PLAYING_DRIFT_SECONDS = 0.5;
const MAX_PAUSED_DRIFT_SECONDS = 0.001;
const RATE_CORRECTION_PER_SECOND = 3;
const MAX_RATE_CORRECTION = 0.5;

/** Create the viewport for the kind of `file`. `time` is in seconds, or an image's page index. */
export function createViewport(file, time) {
  if (file.kind === "audio") return new AudioViewport(time);
  return file.kind === "video" ? new VideoViewport(file, time) : new ImageViewport(file, time);
}

/** Library files have numeric ids and stored thumbnails. Uploads have neither. */
function isLibraryFile(file) {
  return typeof file.id === "number";
}

function buildFrameUrl(file, time, isFullResolution) {
  return buildApiUrl(`/api/media/${file.id}/frame`, { time, full: isFullResolution });
}

/** Displays one frame, over a stored thumbnail that remains if the file is unavailable. */
export class ImageViewport extends Viewport {
  #image;
  #fullResolutionUrl;

  constructor(file, time = 0) {
    const image = createElement("img", {
      alt: "",
      loading: "lazy",
      src: buildFrameUrl(file, time),
    });
    image.onerror = () => image.remove();
    const placeholder =
      isLibraryFile(file) &&
      createElement("img", {
        alt: "",
        className: "placeholder",
        loading: "lazy",
        src: buildThumbnailUrl(file.id, time),
      });
    super(file, placeholder, image);
    this.#image = image;
    this.#fullResolutionUrl = buildFrameUrl(file, time, true);
    this.time = time;
  }

  setZoom(origin) {
    if (origin && this.#image.getAttribute("src") !== this.#fullResolutionUrl) {
      this.#image.src = this.#fullResolutionUrl;
    }
    super.setZoom(origin);
  }

  /** Do nothing: unlike a video, an image holds no connection open. */
  releaseMedia() {}
}

/** Stands in for the picture of an audio file, and holds its playback position. */
class AudioViewport extends Viewport {
  isReady = true;

  constructor(time) {
    super(AUDIO_VIEWPORT_SIZE);
    this.element.dataset.message = "Audio file";
    this.time = time;
  }

  setTime(time) {
    this.time = time;
  }

  /** Do nothing: an `AudioPlayer` plays the sound. */
  pause() {}

  /** Do nothing: this viewport holds no connection open. */
  releaseMedia() {}
}

/** Displays a video from the first source that works: `<video>`, server frames or thumbnails. */
class VideoViewport extends Viewport {
  #file;
  #canvas;
  #video = null;
  #frameBuffer = null;
  #currentImage = null;
  #thumbnailTime = null;
  #speed = 0;

  constructor(file, time = 0) {
    const canvas = createElement("canvas");
    super(file, canvas);
    this.#file = file;
    this.#canvas = canvas;
    if (file.is_plain) {
      this.#useVideoElement();
    } else {
      this.#useFrameBuffer();
    }
    this.setTime(time);
  }

  /** Whether the frame at `time` has loaded. */
  get isReady() {
    if (!this.#video) return !this.#frameBuffer || this.#currentImage !== null;
    return !this.#video.seeking && this.#video.readyState >= HTMLMediaElement.HAVE_CURRENT_DATA;
  }

  /**
   * Display `time`, in seconds. During playback, call this on every animation frame.
   * `speed` is the playback rate: 0 when paused, and negative in reverse.
   */
  setTime(time, speed = 0) {
    this.time = time;
    this.#speed = speed;
    if (this.#video && speed < 0) this.#useFrameBuffer();
    if (this.#video) {
      this.#synchronizeVideo();
    } else if (this.#frameBuffer) {
      this.#drawBufferedFrame();
    } else {
      this.#drawThumbnail();
    }
    this.#updateBusyState();
  }

  /** Pause the video element until the next call to `setTime`. */
  pause() {
    this.#video?.pause();
  }

  /** Abort downloads and release the decoder. */
  releaseMedia() {
    this.#frameBuffer?.clear();
    this.#video?.removeAttribute("src");
    this.#video?.load();
    this.#video?.remove();
    this.#video = null;
  }

  #updateBusyState() {
    this.element.ariaBusy = !this.isReady;
  }

  #useVideoElement() {
    const src = buildApiUrl(`/api/media/${this.#file.id}/file`);
    const video = createElement("video", { src, muted: true, playsInline: true });
    video.onerror = () => {
      if (this.#video) this.#useFrameBuffer();
    };
    // The width is 0 if the browser can decode only the audio.
    video.onloadedmetadata = () =>
      video.videoWidth ? this.setTime(this.time) : this.#useFrameBuffer();
    video.onloadeddata = () => this.#updateBusyState();
    video.onseeked = () => this.#updateBusyState();
    this.#video = video;
    this.#canvas.after(video);
  }

  #useFrameBuffer() {
    this.releaseMedia();
    const redraw = () => this.setTime(this.time, this.#speed);
    this.#frameBuffer = new FrameBuffer(this.#file, redraw, (error) => {
      this.#frameBuffer = null;
      this.element.dataset.message = isLibraryFile(this.#file)
        ? "Showing thumbnails only"
        : error.message;
      redraw();
    });
    if (this.time !== undefined) redraw();
  }

  /** Seeking stalls playback, so a small drift is corrected through the playback rate. */
  #synchronizeVideo() {
    const video = this.#video;
    const targetTime = this.time + FRAME_TIME_EPSILON;
    const drift = targetTime - video.currentTime;
    if (!this.#speed) {
      video.pause();
      if (Math.abs(drift) > MAX_PAUSED_DRIFT_SECONDS) video.currentTime = targetTime;
      return;
    }
    const correction = clamp(
      RATE_CORRECTION_PER_SECOND * drift,
      -MAX_RATE_CORRECTION,
      MAX_RATE_CORRECTION,
    );
    video.playbackRate = this.#speed * (1 + correction);
    // A later pause() rejects the promise, which is not an error.
    if (video.paused && !video.ended) video.play().catch(() => {});
    if (Math.abs(drift) > MAX_PLAYING_DRIFT_SECONDS && !video.seeking)
      video.currentTime = targetTime;
  }

  #drawBufferedFrame() {
    const image = this.#frameBuffer.getFrame(this.time, Math.sign(this.#speed));
    if (image && image !== this.#currentImage) this.#drawImage(image);
    this.#currentImage = image;
  }

  #drawThumbnail() {
    const thumbnailTime = Math.round(this.time);
    if (!isLibraryFile(this.#file) || this.#thumbnailTime === thumbnailTime) return;
    const image = createElement("img", { src: buildThumbnailUrl(this.#file.id, thumbnailTime) });
    image.onload = () => {
      if (image === this.#currentImage) this.#drawImage(image);
    };
    this.#thumbnailTime = thumbnailTime;
    this.#currentImage = image;
  }

  #drawImage(image) {
    this.#canvas.width = image.naturalWidth;
    this.#canvas.height = image.naturalHeight;
    this.#canvas.getContext("2d").drawImage(image, 0, 0);
  }
}
