// The dialog that shows a match beside its query, or under it.

import { fetchJson, LatestTaskRunner } from "./api-client.js";
import { createErrorNotice, createLoadingNotice, createVerdictBadge } from "./components.js";
import {
  createButton,
  createDiv,
  createElement,
  createSpan,
  getElement,
  setChildren,
} from "./dom.js";
import { getFileName } from "./format.js";
import { getBoxCorners } from "./geometry.js";
import { createMatchDetails, getSubject } from "./match-details.js";
import { createViewport, ImageViewport } from "./media-viewports.js";
import { findSegment, getAlignedSegments, PlaybackControls } from "./playback-controls.js";
import { popDialogRoute } from "./router.js";
import { synchronizeZoom } from "./viewport.js";

const LAYOUT_LABELS = { "side-by-side": "Side by side", wipe: "Wipe", flicker: "Flicker" };
// An object's box is drawn from shortly before its sampled time until the next sample.
const HIT_LEAD_SECONDS = 0.2;
const HIT_DURATION_SECONDS = 1;

const dialog = getElement("match-viewer");
const loadRunner = new LatestTaskRunner();
let viewerState = null; // { contentKey, routeParameter, panes, controls } while the dialog is open

export function closeViewer() {
  loadRunner.abort();
  for (const { viewport } of viewerState?.panes ?? []) viewport.releaseMedia();
  viewerState?.controls?.stopAudio();
  viewerState = null;
  dialog.replaceChildren();
  dialog.close();
}

/**
 * Open the dialog, unless it already shows `contentKey`.
 * @param {string} routeParameter The route parameter that keeps the dialog open.
 * @param {string} contentKey Identifies the content.
 * @param {(signal: AbortSignal) => object} loadContent Returns an object, or a promise of it, with
 *   the `match` and optionally: the `query` file, all `matches` of the search, the query's
 *   `startTime`, a pair of `labels`, and `actions`, which are buttons.
 */
export function openViewer(routeParameter, contentKey, loadContent) {
  if (viewerState?.contentKey === contentKey) return;
  closeViewer();
  viewerState = { contentKey, routeParameter, panes: [] };
  const closeButton = createButton("Close", dismissViewer, { className: "close-button" });
  setChildren(dialog, createDiv("row", closeButton), createLoadingNotice("Loading…"));
  dialog.showModal();

  async function renderContent(signal) {
    const content = { labels: ["Query", "Match"], matches: [], ...(await loadContent(signal)) };
    const { match } = content;
    const matchFile = await fetchJson(`/api/media/${match.id}`, {}, { signal });
    const panes = createPanes(matchFile, content);
    viewerState.panes = panes;
    const fileName = createElement("h2", { className: "file-name" }, getFileName(matchFile.path));
    const badge = match.verdict !== "similar" && createVerdictBadge(match);
    setChildren(dialog, createDiv("row", badge, fileName, closeButton), createBody(panes, content));
    (dialog.querySelector(".primary") ?? closeButton).focus();
  }

  loadRunner.run(renderContent, (error) => {
    setChildren(dialog, createDiv("row", closeButton), createErrorNotice(error.message));
  });
}

/** Return a time in the matched file, or an image's page index, at which the match is visible. */
export function getPreviewTime(match) {
  const { overlay, hits, box, page, kind } = match;
  if (overlay) return overlay.match;
  const bestHit = hits.find((hit) => String(hit.box) === String(box));
  if (bestHit) return bestHit.time;
  const [segment] = getAlignedSegments(match);
  if (kind === "image" || !segment) return (page ?? 1) - 1;
  const [start, end] = segment.match;
  return (start + end) / 2;
}

function getQueryPreviewTime(match) {
  if (match.query_page) return match.query_page - 1;
  return match.overlay?.query ?? getAlignedSegments(match)[0]?.query[0] ?? 0;
}

function dismissViewer(event) {
  event.preventDefault();
  if (viewerState) popDialogRoute(viewerState.routeParameter);
}

/** Return the query's pane, if there is a query file, and the match's. `side` is a segment's key. */
function createPanes(matchFile, { query, match, labels: [queryLabel, matchLabel] }) {
  const matchViewport = createViewport(matchFile, getPreviewTime(match));
  const matchPane = createPane("match", matchLabel, matchFile, matchViewport);
  if (!query) return [matchPane];
  const queryViewport = query.box
    ? new ImageViewport(query, query.startTime)
    : createViewport(query, getQueryPreviewTime(match));
  return [createPane("query", queryLabel, query, queryViewport), matchPane];
}

function createPane(side, label, file, viewport) {
  const caption = createElement("figcaption", { className: "muted" }, label);
  return { side, label, file, viewport, caption };
}

function createBody(panes, { match, matches, startTime, actions }) {
  const figures = panes.map(({ side, viewport, caption }) =>
    createElement("figure", { className: side }, viewport.element, caption),
  );
  const comparison = createDiv("comparison", figures);
  const handleZoomKey = synchronizeZoom(panes.map(({ viewport }) => viewport));
  dialog.onkeydown = (event) => {
    if (!event.ctrlKey && !event.metaKey) handleZoomKey(event);
  };
  const queryPane = panes.length > 1 ? panes[0] : null;
  const canOverlay = match.verdict === "copy" && queryPane.file.kind !== "audio";
  const layoutControls = canOverlay && createLayoutControls(comparison, panes);
  const changesParagraph = createElement("p", { hidden: true });

  function showCurrentSegment() {
    if (!queryPane) return;
    const segment = findCurrentSegment(panes, match);
    updateOutlines(panes, match, segment);
    if (layoutControls && segment) layoutControls.setOverlay(segment.overlay);
    changesParagraph.textContent = describeChanges(panes, match, segment);
    changesParagraph.hidden = !changesParagraph.textContent;
  }

  const timedPanes = panes.filter(({ viewport }) => !(viewport instanceof ImageViewport));
  if (timedPanes.length) {
    viewerState.controls = new PlaybackControls(timedPanes, match, showCurrentSegment);
    if (startTime !== undefined) viewerState.controls.seek(startTime);
  }
  showCurrentSegment();
  const details = createMatchDetails(queryPane, panes.at(-1), match, matches);
  return [
    layoutControls?.element,
    comparison,
    actions && createDiv("row viewer-actions", actions),
    createDiv("match-details", viewerState.controls?.elements, changesParagraph, details),
  ];
}

/** Return the segment on display, if there is one. For two images, return the match itself. */
function findCurrentSegment([queryPane, matchPane], match) {
  if (!match.segments.length) return match;
  if (queryPane.file.kind === "video") return findSegment(match.segments, queryPane.viewport.time);
  const { time } = matchPane.viewport;
  const containsTime = ({ match: [start, end] }) => start <= time && time <= end;
  return match.segments.find(containsTime) ?? match.segments[0];
}

/** Describe the changes in the current `segment`, and those between segments. */
function describeChanges([queryPane], { changes, segments }, segment) {
  const subject = getSubject(queryPane);
  if (segments.length < 2) {
    return changes.length ? `Changes in ${subject}: ${changes.join(", ")}.` : "";
  }
  const segmentChanges = segments.flatMap((other) => other.changes);
  const commonChanges = changes.filter((change) => !segmentChanges.includes(change));
  const sentences = [
    segment?.overlay &&
      `Changes in this segment of ${subject}: ${segment.changes.join(", ") || "none"}.`,
    commonChanges.length > 0 && `Changes between segments: ${commonChanges.join(", ")}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

/** Outline the matched and the altered regions at the current time of each pane. */
function updateOutlines([queryPane, matchPane], match, segment) {
  const { alterations, region } = match;
  const query = queryPane.file;
  const queryTime = queryPane.viewport.time;
  const containsQueryTime = ([start, end]) => start <= queryTime && queryTime <= end;
  // The span of an image's alteration is [0, 0].
  const visibleAlterations = alterations.filter(({ span }) => !span[1] || containsQueryTime(span));
  queryPane.viewport.setOutlines({
    matched: [
      query.box && getBoxCorners(query.box),
      region && getBoxCorners(region.in_query),
      segment?.changes.includes("extended") && segment.overlay?.in_query,
    ],
    altered: visibleAlterations.map(({ box }) => getBoxCorners(box)),
  });
  const objectBox = findObjectBox(match, matchPane.viewport.time);
  matchPane.viewport.setOutlines({
    matched: [
      objectBox && getBoxCorners(objectBox),
      region && getBoxCorners(region.in_match),
      segment?.changes.includes("cropped") && segment.overlay?.in_match,
    ],
  });
}

function findObjectBox({ hits, box }, time) {
  if (!hits.length) return box;
  return hits.findLast(
    (hit) => hit.time - HIT_LEAD_SECONDS < time && time < hit.time + HIT_DURATION_SECONDS,
  )?.box;
}

function getFrameCorners({ width, height }) {
  return getBoxCorners([0, 0, width, height]);
}

/** Return the controls' `element`, and `setOverlay`, which aligns the stacked layouts anew. */
function createLayoutControls(comparison, [queryPane, matchPane]) {
  let overlay = null;
  let isStacked = false;
  const wipeSlider = createElement("input", {
    type: "range",
    min: 0,
    max: 100,
    value: 50,
    ariaLabel: "Wipe position",
    hidden: true,
  });
  wipeSlider.oninput = () =>
    comparison.style.setProperty("--wipe-position", `${wipeSlider.value}%`);
  // In the stacked layouts, the query is on top: left of the wipe line, or in every other flicker.
  const sideLabels = [queryPane, matchPane].map(({ side, label }) =>
    createSpan(`side-label ${side}-label`, label),
  );
  matchPane.viewport.element.append(...sideLabels);
  const layoutButtons = Object.entries(LAYOUT_LABELS).map(([layout, label]) =>
    createButton(label, (event) => selectLayout(layout, event.target), {
      ariaPressed: layout === "side-by-side",
    }),
  );

  function selectLayout(layout, selectedButton) {
    for (const button of layoutButtons) button.ariaPressed = button === selectedButton;
    comparison.className = `comparison ${layout}`;
    wipeSlider.hidden = layout !== "wipe";
    isStacked = layout !== "side-by-side";
    matchPane.viewport.removeOverlay(queryPane.viewport);
    if (isStacked) alignPanes();
  }

  function setOverlay(newOverlay) {
    if (newOverlay === overlay) return;
    overlay = newOverlay;
    if (isStacked) alignPanes();
  }

  function alignPanes() {
    const queryCorners = overlay?.in_query ?? getFrameCorners(queryPane.file);
    const matchCorners = overlay?.in_match ?? getFrameCorners(matchPane.file);
    matchPane.viewport.addOverlay(queryPane.viewport, queryCorners, matchCorners);
  }

  const legend =
    "Yellow outline: matched region. Red outline: altered region. Click or press Z to zoom.";
  const element = createDiv(
    "row",
    layoutButtons,
    wipeSlider,
    createSpan("muted keyboard-hint", legend),
  );
  return { element, setOverlay };
}

dialog.oncancel = dismissViewer;
