// Renders a search response: copies, the query's sources, related files and similar files.

import { fetchJson } from "./api-client.js";
import {
  createDirectoryLabel,
  createFileCard,
  createNotice,
  createSection,
  createSharpPreview,
  createVerdictBadge,
} from "./components.js";
import { createDiv, createElement, createSpan } from "./dom.js";
import { formatCount, formatDate, formatProvenance } from "./format.js";
import { getBoxCorners } from "./geometry.js";
import { describeMatch, describeResults } from "./match-descriptions.js";
import { getPreviewTime } from "./match-viewer.js";
import { ImageViewport } from "./media-viewports.js";
import { createQueryButtons } from "./query-examples.js";
import { pushDialogRoute } from "./router.js";
import { serverState } from "./server-status.js";
import { createSourceTimeline } from "./source-timeline.js";

/**
 * Return the elements for a response of /api/search. Some entries may be falsy.
 * @param {object} request The parameters of the request. Its examples are omitted from the matches.
 * @param {?object} scope The response of /api/search/scope, if a filter hides files.
 */
export function createSearchResults(response, request, scope) {
  const matches = response.matches.filter((match) => !request.media.includes(String(match.id)));
  const noMatchNotice = createNoMatchNotice(response.unread, request, scope);
  const isRanking =
    request.text || request.media.length > 1 || request.verify === "false" || request.similarity;
  if (isRanking) {
    const title = "The most similar files, best first";
    return [matches.length ? createSection("ranking", title, createGrid(matches)) : noMatchNotice];
  }
  const { copy: copies, related, similar } = Object.groupBy(matches, (match) => match.verdict);
  const isFound = Boolean(copies || related);
  const summary = describeResults(copies?.length ?? 0, related?.length ?? 0);
  return [
    isFound ? createElement("p", { id: "result-summary" }, summary) : noMatchNotice,
    copies && createSection("copy-matches", "Copies", createGrid(copies)),
    response.more_copies &&
      createNotice('More copies exist. Increase "Max results" under Filters.'),
    createSourceTimeline("query-sources", "Sources of the picture", response.timeline, matches),
    createSourceTimeline("audio-sources", "Sources of the audio", response.audio_timeline, matches),
    related && createSection("related-matches", "Related files", createGrid(related)),
    similar && createSimilarFilesSection(similar, isFound),
  ];
}

function createNoMatchNotice(unread, request, scope) {
  if (scope && !scope.included && scope.total) {
    return createNotice(createElement("strong", {}, "The filters hide every file."));
  }
  const hiddenCount = scope ? scope.total - scope.included : 0;
  const isIndexing = Boolean(serverState.status.progress);
  return createNotice(
    createElement("strong", {}, isIndexing ? "No match so far. " : "No match. "),
    hiddenCount > 0 && `The filters hide ${formatCount(hiddenCount, "file")}. `,
    (request.since || request.until) && "A date filter hides files without a capture date. ",
    request.verdict === "copy" && "Only copies are shown. ",
    unread.skipped > 0 && `${formatCount(unread.skipped, "file")} could not be indexed. `,
    unread.partly_read > 0 &&
      `${formatCount(unread.partly_read, "file")} could only be partly indexed.`,
  );
}

/** The section is open if nothing else was found and the library ranks by meaning. */
function createSimilarFilesSection(matches, isFound) {
  const title = `Similar files that do not match (${matches.length})`;
  const open = !isFound && serverState.libraryInfo.semantic;
  const summary = createElement("summary", {}, title);
  return createElement("details", { id: "similar-files", open }, summary, createGrid(matches));
}

function createGrid(matches) {
  return createDiv("card-grid", matches.map(createResult));
}

function createResult(match) {
  const preview = createSharpPreview(match.id, getPreviewTime(match));
  // If the request fails, the preview remains.
  if (match.box) showObjectOutline(preview, match).catch(() => {});
  const card = createFileCard(
    match.path,
    preview,
    () => pushDialogRoute({ match: match.id }),
    createSpan(
      "row",
      match.verdict !== "similar" && createVerdictBadge(match),
      createSpan("muted", formatDate(match.captured)),
    ),
    createSpan("", describeMatch(match)),
    match.provenance && createSpan("muted", formatProvenance(match.provenance)),
    createDirectoryLabel(match.path),
  );
  card.classList.add(match.verdict);
  return createDiv("result", card, createDiv("row", createQueryButtons(match.id)));
}

async function showObjectOutline(preview, match) {
  const file = await fetchJson(`/api/files/${match.id}`);
  const viewport = new ImageViewport(file, getPreviewTime(match));
  viewport.setOutlines({ matched: [getBoxCorners(match.box)] });
  preview.replaceChildren(viewport.element);
}
