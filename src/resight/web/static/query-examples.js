// The files that form the query: their chips in the search bar, and the actions that change them.

import { buildApiUrl, buildThumbnailUrl, fetchJson } from "./api-client.js";
import { createRemovableChip } from "./components.js";
import { createButton, createElement, getElement, setChildren } from "./dom.js";
import { getFileName } from "./format.js";
import { getRoute, navigate } from "./router.js";
import { selectFilters } from "./search-filters.js";

/** Split a route parameter that lists ids. */
export function parseIds(text) {
  return text ? text.split(",") : [];
}

/** Return the response of /api/media/{id} for each of `ids`. */
export function loadExamples(ids, signal) {
  return Promise.all(
    ids.map((id) => fetchJson(`/api/media/${encodeURIComponent(id)}`, {}, { signal })),
  );
}

export function renderExamples(examples) {
  const chips = examples.map((example) => {
    const otherIds = examples.filter((other) => other !== example).map(({ id }) => id);
    const name = getFileName(example.path);
    return createRemovableChip([createChipPicture(example), name], name, () =>
      searchForExamples(otherIds),
    );
  });
  setChildren(getElement("query-examples"), chips);
}

/**
 * Create the buttons that make the library file `id` the query, or add it to the query.
 * `getSelection` returns further route parameters for the first case, such as a box.
 */
export function createQueryButtons(id, getSelection = () => ({})) {
  const { page, parameters } = getRoute();
  const isSearchPage = page === "search";
  const filters = isSearchPage ? selectFilters(parameters) : {};
  const replaceQuery = () => navigate("search", { media: id, ...filters, ...getSelection() });
  const extendQuery = () => searchForExamples([...parseIds(parameters.media), id]);
  return [
    createButton("Use as query", replaceQuery),
    isSearchPage && createButton("Add to query", extendQuery),
  ];
}

/** Search for the examples `ids`, with the present text and filters. */
function searchForExamples(ids) {
  const { parameters } = getRoute();
  navigate("search", { media: ids.join(), text: parameters.text, ...selectFilters(parameters) });
}

function createChipPicture({ id, kind }) {
  if (kind === "audio") return null;
  const isLibraryFile = typeof id === "number";
  const src = isLibraryFile ? buildThumbnailUrl(id) : buildApiUrl(`/api/media/${id}/frame`);
  return createElement("img", { alt: "", src });
}
