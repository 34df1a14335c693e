// The text below the viewer's pictures: what was found, the provenance order and the details.

import { buildApiUrl } from "./api-client.js";
import { createButton, createDiv, createElement, createSpan } from "./dom.js";
import { formatProvenance, getFileName } from "./format.js";
import { describeAudio } from "./match-descriptions.js";
import { createQueryButtons } from "./query-examples.js";
import { updateRoute } from "./router.js";

/** Return the name of a pane within a sentence. */
export function getSubject({ label, side }) {
  return label.toLowerCase() === side ? `the ${side}` : label;
}

/** Describe `match`, one of the `matches` of a search. `queryPane` is null without a query file. */
export function createMatchDetails(queryPane, matchPane, match, matches) {
  const { file } = matchPane;
  const isThumbnailVerdict = file.kind === "video" && match.verified === "thumbnails";
  const sentences = [
    match.region && "The files share only the outlined region.",
    queryPane && describeAudio(match, getSubject(queryPane)),
    isThumbnailVerdict && "Verified with stored thumbnails only.",
  ];
  return [
    sentences.filter(Boolean).map((sentence) => createElement("p", {}, sentence)),
    match.provenance && createProvenanceList(match, matches),
    createSpan(
      "muted",
      file.path,
      match.page && `, page ${match.page}`,
      !file.available && " (unavailable or modified)",
    ),
    createDiv(
      "row",
      createQueryButtons(file.id, () => selectCurrentFrame(matchPane)),
    ),
    createTechnicalDetails(queryPane, matchPane, match),
  ];
}

/** Return the route parameters that select the current frame of a video, or none for an image. */
function selectCurrentFrame({ file, viewport }) {
  if (file.kind !== "video") return {};
  return { from: viewport.time.toFixed(2), box: `0,0,${file.width},${file.height}` };
}

function shareQueryRange(first, second) {
  if (!first.segments.length) return true;
  const overlaps = ({ query: [start, end] }) =>
    second.segments.some(({ query }) => Math.max(start, query[0]) <= Math.min(end, query[1]));
  return first.segments.some(overlaps);
}

/** List the copies of the same picture or seconds as `match`, closest to the source first. */
function createProvenanceList(match, matches) {
  const copies = matches
    .filter((other) => other.provenance && shareQueryRange(match, other))
    .toSorted((first, second) => first.provenance.rank - second.provenance.rank);
  const items = copies.map(({ id, path, provenance }) => {
    const showCopy = () => updateRoute({ match: id }, { replace: true, state: history.state });
    const name =
      id === match.id
        ? createElement("strong", {}, getFileName(path))
        : createButton(getFileName(path), showCopy, { className: "link-button" });
    const reasons = createSpan("muted", formatProvenance(provenance));
    return createElement("li", { value: provenance.rank }, name, " ", reasons);
  });
  return createElement(
    "section",
    { id: "provenance" },
    createElement("h3", {}, "Copies, closest to the source first"),
    createElement("ol", {}, items),
  );
}

function createTechnicalDetails(queryPane, matchPane, match) {
  const details = createElement(
    "details",
    { id: "match-technical-details" },
    createElement("summary", {}, "Details"),
    createElement(
      "p",
      {},
      `Score ${match.score.toFixed(2)}: the strength of the match, from 0 to 1.`,
    ),
    match.captured && createElement("p", {}, `Captured ${match.captured}`),
    createElement("p", { className: "muted" }, `SHA-256 ${match.sha256}`),
  );
  if (queryPane?.file.kind === "video" && matchPane.file.kind === "video") {
    const appendMatrix = () => details.append(createSimilarityMatrix(queryPane, matchPane));
    details.addEventListener("toggle", appendMatrix, { once: true });
  }
  return details;
}

function createSimilarityMatrix(queryPane, matchPane) {
  const query = queryPane.file;
  const src = buildApiUrl(
    `/api/media/${query.id}/similarity/${matchPane.file.id}`,
    query.timeRange,
  );
  const legend = `Frame similarity: brighter is higher. Rows: ${getSubject(queryPane)}. Columns: ${getSubject(matchPane)}.`;
  return createElement(
    "figure",
    { className: "similarity-matrix" },
    createElement("img", { alt: "Similarity matrix", src }),
    createElement("figcaption", { className: "muted" }, legend),
  );
}
