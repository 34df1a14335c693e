// The panel for one group of copies: each file's preview, metadata and decision buttons.

import { createShortcutButton } from "./components.js";
import { guardDecisionButton } from "./decision-buttons.js";
import { createDiv, createElement, createSpan } from "./dom.js";
import {
  formatBytes,
  formatCount,
  formatDateTime,
  formatDimensions,
  formatTime,
  formatTimeRange,
  getDirectory,
  getFileName,
} from "./format.js";
import { ImageViewport } from "./media-viewports.js";
import { pushDialogRoute } from "./router.js";
import { synchronizeZoom } from "./viewport.js";

const MAX_DISPLAYED_MEMBERS = 60;
const HEADINGS = {
  versions: ["Versions", "No file is spare, so all are kept."],
  partial: ["Partial copy", "The first file is a part of the second. Both are kept."],
  unchecked: ["Unchecked", "A file is unavailable, so all are kept."],
};

const RE_ENCODE_NOTE = "A re-encode can be kept beside its source, but cannot replace it.";

// The viewports on the page, reused so that a decision neither reloads nor resets the images.
let viewportsByKey = new Map();

/**
 * Create the panel for `group`, an entry of the list `listName` of /api/review.
 * @param {object} actions Has `saveDecision(route, parameters)` and `undoDecision(id)`.
 * @returns {{ element: Element, cards: Element[], handleZoomKey: Function }}
 */
export function createGroupPanel(listName, group, actions) {
  const members = group.members.slice(0, MAX_DISPLAYED_MEMBERS);
  const viewports = acquireViewports(listName, group, members);
  const cards = members.map((member, index) =>
    createMemberCard(listName, group, member, viewports[index], actions),
  );
  const [title, subtitle] = HEADINGS[listName] ?? [
    `${formatBytes(group.freed)} to free`,
    `The first file is kept: ${group.reason}.`,
  ];
  const omittedCount = group.members.length - members.length;
  const element = createElement(
    "article",
    { className: "panel", id: "group-panel" },
    createElement("h2", {}, `${title} `, createSpan("muted", subtitle)),
    createDiv("member-grid", cards),
    omittedCount > 0 &&
      createSpan("muted", `The export lists ${formatCount(omittedCount, "more file")}.`),
  );
  return { element, cards, handleZoomKey: synchronizeZoom(viewports) };
}

function acquireViewports(listName, group, members) {
  const entries = members.map((member) => {
    const key = `${listName} ${member.id}`;
    return [
      key,
      viewportsByKey.get(key) ?? new ImageViewport(member, getMemberPreviewTime(group, member)),
    ];
  });
  viewportsByKey = new Map(entries);
  return entries.map(([, viewport]) => viewport);
}

/** Return the time ranges of `member` that a partial copy shares. Other groups have none. */
function getSharedRanges(group, member) {
  const side = member === group.members[0] ? "query" : "match";
  return group.segments?.map((segment) => segment[side]) ?? [];
}

function getMemberPreviewTime(group, member) {
  if (member.kind === "image") return 0;
  const [range] = getSharedRanges(group, member);
  return range ? (range[0] + range[1]) / 2 : member.duration / 3;
}

function createMemberCard(listName, group, member, viewport, actions) {
  const fileName = getFileName(member.path);
  const badge = createStatusBadge(listName, member, member === group.members[0]);
  return createElement(
    "div",
    { className: "member-card", tabIndex: 0, role: "group", ariaLabel: fileName },
    createDiv("preview", viewport.element),
    createDiv("row", createSpan("file-name", fileName), badge),
    createDiv("row member-actions", createMemberButtons(listName, group, member, badge, actions)),
    createMetadataList(group, member),
    member.role === "re-encode" && !member.decision && createSpan("muted", RE_ENCODE_NOTE),
  );
}

function createStatusBadge(listName, { role, decision }, isFirst) {
  if (decision?.kind === "not a duplicate")
    return createSpan("badge kept", "keep: not a duplicate");
  if (listName !== "groups") return createSpan("badge", role);
  if (isFirst) return createSpan("badge kept", decision ? "keep: confirmed" : "keep");
  return decision
    ? createSpan("badge kept", "keep: your decision")
    : createSpan("badge spare", `spare: ${role}`);
}

/**
 * Create the buttons that decide about `member`, which call `saveDecision(route, parameters)`.
 * Some entries are falsy.
 */
export function createDecisionButtons(listName, group, member, saveDecision) {
  const [firstMember] = group.members;
  const isIdentical = member.sha256 === firstMember.sha256;
  const isUndecided = member !== firstMember && !member.decision;
  const isSpare = isUndecided && listName === "groups";
  const pair = { first: firstMember.id, second: member.id };
  const createDecisionButton = (key, label, route, parameters) =>
    guardDecisionButton(createShortcutButton(key, label, () => saveDecision(route, parameters)));
  return [
    isSpare &&
      isIdentical &&
      createDecisionButton("s", "Keep this one", "keep", { first: member.id }),
    isSpare && createDecisionButton("b", "Keep both", "keep", pair),
    isUndecided && !isIdentical && createDecisionButton("n", "Not a duplicate", "distinct", pair),
  ];
}

function createMemberButtons(listName, group, member, badge, { saveDecision, undoDecision }) {
  function showAndSaveDecision(route, parameters) {
    // Update the badge at once, because saving may wait for an indexing run.
    badge.className = "badge kept";
    badge.textContent = "saving…";
    saveDecision(route, parameters);
  }

  const openComparison = () => pushDialogRoute({ compare: member.id });
  return [
    ...createDecisionButtons(listName, group, member, showAndSaveDecision),
    member.decision &&
      guardDecisionButton(
        createShortcutButton("u", "Undo", () => undoDecision(member.decision.id)),
      ),
    member !== group.members[0] && createShortcutButton("c", "Compare", openComparison),
  ];
}

function createMetadataList(group, member) {
  const duration = member.kind === "video" ? `, ${formatTime(member.duration)}` : "";
  const videoRanges = getSharedRanges(group, member).filter(([, end]) => end > 0);
  const valuesByLabel = {
    Directory: getDirectory(member.path),
    Size: `${formatBytes(member.bytes)}, ${formatDimensions(member)}${duration}`,
    [member.captured ? "Captured" : "Modified"]: formatDateTime(member.captured ?? member.modified),
    Shared: videoRanges.map(formatTimeRange).join(", "),
    Differences: member.differences.join(", "),
  };
  const rows = Object.entries(valuesByLabel)
    .filter(([, value]) => value)
    .map(([label, value]) => [createElement("dt", {}, label), createElement("dd", {}, value)]);
  return createElement("dl", {}, rows);
}
