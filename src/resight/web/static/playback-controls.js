// The play button, seek slider and timelines that keep a query and its match synchronized.

import { AudioPlayer } from "./audio-player.js";
import { positionOnTimeline } from "./components.js";
import { createButton, createDiv, createElement, createSpan } from "./dom.js";
import { formatPercentage, formatTime, formatTimeRange } from "./format.js";

const SLIDER_STEP_SECONDS = 0.04;
const SEGMENT_START_TOLERANCE_SECONDS = 0.05;
const MAX_TICK_SECONDS = 0.25;
const RESTART_MARGIN_SECONDS = 0.3;

/** Return the segment that contains `queryTime`. At a cut, that is the later one. */
export function findSegment(segments, queryTime) {
  return segments.findLast(
    ({ query: [start, end] }) =>
      start - SEGMENT_START_TOLERANCE_SECONDS <= queryTime && queryTime <= end,
  );
}

/** Return the segments that align the two files: those of the picture, or else of the audio. */
export function getAlignedSegments({ segments, audio_segments: audioSegments }) {
  return segments.length ? segments : audioSegments;
}

/** Return seconds of the match per second of the query. Only a copy has a `speed`. */
function getTimeScale({ query, match, speed }) {
  return speed ?? (match[1] - match[0]) / (query[1] - query[0] || 1);
}

export class PlaybackControls {
  #panes;
  #leader;
  #follower;
  #segments;
  #handleTimeChange;
  #slider;
  #playButton;
  #playheads;
  #audioPlayers;
  #audiblePane;
  #isPlaying = false;
  #animationFrameId = null;

  /**
   * @param {object[]} panes One or two video or audio panes of the match viewer. The first sets the
   *   clock, and the second follows it through the matched segments.
   * @param {object} match
   * @param {() => void} handleTimeChange
   */
  constructor(panes, match, handleTimeChange) {
    this.#panes = panes;
    [this.#leader, this.#follower] = panes;
    this.#segments = getAlignedSegments(match);
    this.#audioPlayers = new Map(panes.map((pane) => [pane, new AudioPlayer(pane.file.id)]));
    this.#audiblePane = this.#leader;
    this.#handleTimeChange = handleTimeChange;
    this.#playheads = panes.map(() => createElement("i", { className: "playhead" }));
    this.#playButton = createButton("Play", () => this.#setPlaying(!this.#isPlaying), {
      className: "primary",
    });
    this.#slider = createElement("input", {
      type: "range",
      min: 0,
      max: this.#leader.file.duration,
      step: SLIDER_STEP_SECONDS,
      ariaLabel: "Playback position",
      oninput: () => this.seek(this.#slider.valueAsNumber),
    });
    const timelines = panes.flatMap((pane, index) =>
      this.#createTimelines(pane, match, this.#playheads[index]),
    );
    const row = createDiv("row", this.#playButton, this.#slider, this.#createSoundSelector());
    this.elements = [row, ...timelines];
    this.seek(this.#leader.viewport.time);
  }

  stopAudio() {
    for (const player of this.#audioPlayers.values()) player.stop();
  }

  #createSoundSelector() {
    const labels = [...this.#panes.map(({ label }) => label), "Off"];
    const options = labels.map((label) => createElement("option", {}, label));
    const select = createElement("select", {}, options);
    select.onchange = () => {
      this.stopAudio();
      this.#audiblePane = this.#panes[select.selectedIndex];
    };
    return createElement("label", {}, "Sound", select);
  }

  /** Create the tracks of `pane`: the shared picture, and the shared and edited audio. */
  #createTimelines({ side, label, file }, match, playhead) {
    const createMarker = (name, range, leaderTime, className = "") => {
      const title = `${name} ${formatTimeRange(range)}`;
      const properties = { title, ariaLabel: title, className };
      const button = createButton("", () => this.seek(leaderTime), properties);
      return positionOnTimeline(button, range, [0, file.duration]);
    };
    const createMarkers = (name, segments) =>
      segments.map((segment) => createMarker(name, segment[side], segment[this.#leader.side][0]));
    const editMarkers = (side === "query" ? match.audio_edits : []).map(({ kind, span }) =>
      createMarker(`Audio ${kind}`, span, span[0], "edited"),
    );
    const tracks = [
      ["Picture", createMarkers(label, match.segments)],
      ["Audio", [...createMarkers(`${label} audio`, match.audio_segments), ...editMarkers]],
    ].filter(([, markers]) => markers.length);
    const rows = tracks.map(([name, markers], index) =>
      createDiv(
        "track",
        createSpan("muted", name),
        createDiv("timeline", markers, !index && playhead),
      ),
    );
    return [createSpan("muted", `${label}, duration ${formatTime(file.duration)}`), ...rows];
  }

  #setPaneTime(pane, time, speed) {
    pane.viewport.setTime(time, speed);
    if (pane === this.#audiblePane) this.#audioPlayers.get(pane).setTime(time, speed);
  }

  /** Show the first pane at `time` seconds, and the second at the corresponding time. */
  seek(time) {
    const speed = this.#isPlaying ? 1 : 0;
    this.#setPaneTime(this.#leader, time, speed);
    const isMatched = this.#follower && this.#seekFollower(time, speed);
    this.#slider.value = time;
    for (const [index, pane] of this.#panes.entries()) {
      const suffix = pane === this.#follower && !isMatched ? " (no matching segment)" : "";
      pane.caption.textContent = `${pane.label} at ${formatTime(pane.viewport.time)}${suffix}`;
      this.#playheads[index].style.left = formatPercentage(pane.viewport.time, pane.file.duration);
    }
    this.#handleTimeChange();
  }

  /** Show the time that matches `queryTime`, or pause. Return whether a segment contains it. */
  #seekFollower(queryTime, querySpeed) {
    const { viewport } = this.#follower;
    const segment = findSegment(this.#segments, queryTime);
    if (!segment) {
      this.#setPaneTime(this.#follower, viewport.time, 0);
      return false;
    }
    const relativeSpeed = (segment.reversed ? -1 : 1) * getTimeScale(segment);
    const matchOrigin = segment.match[segment.reversed ? 1 : 0];
    const matchTime = matchOrigin + relativeSpeed * (queryTime - segment.query[0]);
    this.#setPaneTime(this.#follower, Math.max(0, matchTime), querySpeed * relativeSpeed);
    return true;
  }

  #setPlaying(isPlaying) {
    this.#isPlaying = isPlaying;
    this.#playButton.textContent = isPlaying ? "Pause" : "Play";
    cancelAnimationFrame(this.#animationFrameId);
    const { viewport, file, side } = this.#leader;
    const isAtEnd = viewport.time > file.duration - RESTART_MARGIN_SECONDS;
    const restartTime = this.#segments[0]?.[side][0] ?? 0;
    this.seek(isPlaying && isAtEnd ? restartTime : viewport.time);
    if (isPlaying) this.#scheduleTick(performance.now());
  }

  #scheduleTick(previousTimestamp) {
    this.#animationFrameId = requestAnimationFrame(() => this.#advanceClock(previousTimestamp));
  }

  #advanceClock(previousTimestamp) {
    if (!this.#playButton.isConnected) return;
    const timestamp = performance.now();
    const elapsedSeconds = Math.min(MAX_TICK_SECONDS, (timestamp - previousTimestamp) / 1000);
    const time = this.#leader.viewport.time + elapsedSeconds;
    if (time >= this.#leader.file.duration) {
      this.#setPlaying(false);
      return;
    }
    // The clock stops while either video is loading.
    if (this.#panes.every(({ viewport }) => viewport.isReady)) {
      this.seek(time);
    } else {
      for (const { viewport } of this.#panes) viewport.pause();
      this.stopAudio();
    }
    this.#scheduleTick(timestamp);
  }
}
