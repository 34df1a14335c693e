// The list of recorded decisions, each with its pictures and an Undo button.

import { buildApiUrl } from "./api-client.js";
import { createNotice } from "./components.js";
import { guardDecisionButton } from "./decision-buttons.js";
import { createButton, createDiv, createElement, createSpan } from "./dom.js";

/** Create the list of `decisions`, newest first. `undoDecision(id)` must delete one. */
export function createDecisionList(decisions, undoDecision) {
  if (!decisions.length) return createNotice("No decisions yet.");
  const rows = decisions.toReversed().map(({ id, kind, files }) => {
    const paths = files.map(({ path, sha256 }) => createSpan("muted", path ?? `SHA-256 ${sha256}`));
    return createElement(
      "li",
      { className: "decision" },
      createDiv("row", files.filter(({ sha256 }) => sha256).map(createContentThumbnail)),
      createDiv("decision-text", createElement("strong", {}, kind), paths),
      guardDecisionButton(createButton("Undo", () => undoDecision(id))),
    );
  });
  return createElement("ul", { className: "panel item-list" }, rows);
}

function createContentThumbnail({ sha256 }) {
  const src = buildApiUrl(`/api/contents/${sha256}/thumbnail`);
  const image = createElement("img", { loading: "lazy", alt: "", src });
  image.onerror = () => image.remove(); // the file has left the library
  return image;
}
