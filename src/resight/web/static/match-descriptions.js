// Sentences that say what a search found.

import { formatCount, formatTime, formatTimeRange } from "./format.js";

const MAX_DESCRIBED_SEGMENTS = 2;
const SPEED_TOLERANCE = 0.08; // a frame rate conversion changes the speed by less
const MIN_AUDIO_OFFSET_SECONDS = 0.05;
const listFormat = new Intl.ListFormat("en");

/** An image's side of a segment is [0, 0]. */
export function isVideoRange([, end]) {
  return end > 0;
}

/** Summarise the verified matches, of which there is at least one. */
export function describeResults(copyCount, relatedCount) {
  const parts = [
    copyCount === 1 ? "1 copy" : `${copyCount || "no"} copies`,
    relatedCount > 0 && formatCount(relatedCount, "related file"),
  ];
  return `Found ${listFormat.format(parts.filter(Boolean))}.`;
}

/** Describe where and how `match` agrees with the query. */
export function describeMatch(match) {
  const sentences = [
    describeRelation(match),
    match.query_page && `It matches page ${match.query_page} of the query.`,
    describeChanges(match),
    match.sound !== "same" && describeAudio(match, "the query"),
  ];
  return sentences.filter(Boolean).join(" ");
}

/** Describe how the audio of `subject` differs from that of a video copy, or return null. */
export function describeAudio({ sound, audio_offset: offset, audio_edits: edits }, subject) {
  if (!sound) return null;
  const parts = edits.map(({ kind, span }) => `${kind} at ${formatTimeRange(span)}`);
  if (Math.abs(offset) >= MIN_AUDIO_OFFSET_SECONDS) {
    parts.unshift(`${Math.abs(offset).toFixed(2)} s ${offset > 0 ? "late" : "early"}`);
  }
  return `Audio in ${subject}: ${parts.join(", ") || sound}.`;
}

/** Describe the match's side of a segment, or the query's side if the match is an image. */
export function describeSegment({ query, match, speed, reversed }) {
  if (!isVideoRange(match)) return `${formatTimeRange(query)} of the query`;
  const directionText = reversed ? " reversed" : "";
  const isRetimed = speed && Math.abs(speed - 1) > SPEED_TOLERANCE;
  const speedText = isRetimed ? ` at ${Number(speed.toPrecision(2))}×` : "";
  return `${formatTimeRange(match)}${directionText}${speedText}`;
}

function describeRelation(match) {
  const { verdict, kind, segments, audio_segments: audioSegments } = match;
  const location = describeLocation(match, segments);
  const sharedAudio = `Has the same audio${describeLocation(match, audioSegments)}.`;
  if (audioSegments.length && !segments.length) return sharedAudio;
  if (verdict === "similar") return location && `Most similar${location}.`;
  if (match.box) return `Shows the selected region${location}.`;
  if (verdict === "copy") return `The same ${kind === "video" ? "footage" : "picture"}${location}.`;
  const relation = match.region ? "Shares one region" : "The same scene or object";
  return `${relation}${location}.${audioSegments.length ? ` ${sharedAudio}` : ""}`;
}

/** Return a phrase such as " at 0:03.0–0:07.0", or "" if the match is a whole image. */
function describeLocation({ page, hits }, segments) {
  const describe = haveDifferentChanges(segments) ? describeWithChanges : describeSegment;
  const parts = segments.slice(0, MAX_DESCRIBED_SEGMENTS).map(describe);
  if (!parts.length && hits.length) parts.push(formatTime(hits[0].time));
  const omittedCount = segments.length - MAX_DESCRIBED_SEGMENTS;
  if (omittedCount > 0) parts.push(formatCount(omittedCount, "more segment"));
  const pageText = page ? ` on page ${page}` : "";
  return parts.length ? `${pageText} at ${listFormat.format(parts)}` : pageText;
}

function haveDifferentChanges(segments) {
  return new Set(segments.map(({ changes }) => `${changes.toSorted()}`)).size > 1;
}

function describeWithChanges(segment) {
  return `${describeSegment(segment)} [${segment.changes.join(", ") || "unedited"}]`;
}

/** Describe the changes that `describeLocation` does not give with a segment. */
function describeChanges({ changes, segments }) {
  const segmentChanges = haveDifferentChanges(segments) ? segments.flatMap((s) => s.changes) : [];
  const remaining = changes.filter((change) => !segmentChanges.includes(change));
  return remaining.length > 0 && `Changes in the query: ${remaining.join(", ")}.`;
}
