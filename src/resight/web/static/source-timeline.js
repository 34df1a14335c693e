// The timeline that says which seconds of a query's picture or audio come from which file.

import { createSection, positionOnTimeline } from "./components.js";
import { createButton, createDiv, createElement, createSpan } from "./dom.js";
import { formatProvenance, formatTimeRange, getFileName } from "./format.js";
import { describeSegment, isVideoRange } from "./match-descriptions.js";
import { pushDialogRoute } from "./router.js";

/** Create the section for `timeline`, or return null if it has no source. */
export function createSourceTimeline(id, title, timeline, matches) {
  if (!timeline.some((source) => source.path)) return null;
  const queryRange = [timeline[0].query[0], Math.max(...timeline.map((source) => source.query[1]))];
  const rows = timeline.map((source) => {
    const label = describeSource(source);
    const isListed = matches.some((match) => match.id === source.id);
    const openMatch = () => pushDialogRoute({ match: source.id, at: source.query[0] });
    const bar = createElement("b", { className: source.path ? "" : "unmatched" });
    return createElement(
      "li",
      {},
      createSpan("muted", formatTimeRange(source.query)),
      isListed
        ? createButton(label, openMatch, { className: "link-button" })
        : createSpan("", label),
      createDiv("timeline", positionOnTimeline(bar, source.query, queryRange)),
    );
  });
  return createSection(id, title, createElement("ol", { className: "panel source-list" }, rows));
}

function describeSource(source) {
  if (!source.path) return "no source found";
  const fileName = getFileName(source.path);
  const parts = [
    isVideoRange(source.match) ? `${fileName} ${describeSegment(source)}` : fileName,
    source.changes.join(", "),
    formatProvenance({ rank: 1, reasons: source.reasons }),
  ];
  return parts.filter(Boolean).join("; ");
}
