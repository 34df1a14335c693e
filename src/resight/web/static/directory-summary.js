// The summary of duplicates by directory, with the files that exist in only one of two directories.

import { guardDecisionButton } from "./decision-buttons.js";
import { createButton, createDiv, createElement, createSpan } from "./dom.js";
import { formatCount, getDistinctLabels } from "./format.js";

const FILES_PER_BATCH = 200;
const EXPLANATION =
  "A file is also in another directory if that has an identical or a better copy. " +
  "Only indexed images and videos are counted.";

/** Create the summary of `overlaps`. `keepDirectory(path)` must record that decision. */
export function createDirectorySummary(overlaps, keepDirectory) {
  const panels = overlaps.map((overlap) => createOverlapPanel(overlap, keepDirectory));
  return createDiv("stack", createSpan("muted", EXPLANATION), createDiv("overlap-grid", panels));
}

function createOverlapPanel({ directory, other, total, shared, unique }, keepDirectory) {
  const [label, otherLabel] = getDistinctLabels(directory, other);
  const verb = shared === 1 ? "is" : "are";
  const sentence = `${shared.toLocaleString()} of ${formatCount(total, "file")} ${verb} also in ${otherLabel}.`;
  const keepButton = createButton(`Keep the files in ${label}`, () => keepDirectory(directory));
  return createElement(
    "article",
    { className: "panel" },
    createElement("h2", {}, label),
    createSpan("muted", directory),
    createElement("progress", { value: shared, max: total, ariaLabel: sentence }),
    createElement("p", {}, sentence),
    unique.length > 0 && createUniqueFileList(unique, directory, label),
    createDiv("row", guardDecisionButton(keepButton)),
  );
}

function createUniqueFileList(paths, directory, label) {
  const list = createElement("ul", { className: "item-list" });
  const moreButton = createButton("Show more", appendBatch);

  function appendBatch() {
    const start = list.children.length;
    for (const path of paths.slice(start, start + FILES_PER_BATCH)) {
      const relativePath = path.slice(directory.length).replace(/^[\\/]/, "");
      list.append(createElement("li", {}, relativePath));
    }
    moreButton.hidden = list.children.length === paths.length;
  }

  appendBatch();
  const title = `${formatCount(paths.length, "file")} only in ${label}`;
  return createElement("details", {}, createElement("summary", {}, title), list, moreButton);
}
