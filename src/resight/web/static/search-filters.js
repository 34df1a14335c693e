// The active filters of a search, as chips that say how many files each one hides.

import { fetchJson } from "./api-client.js";
import { createRemovableChip } from "./components.js";
import { attachDirectoryPicker } from "./directory-picker.js";
import { createSpan, getElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { updateRoute } from "./router.js";

const FILTER_LABELS = {
  kind: (kind) => `Only ${kind}s`,
  folder: (path) => `In ${path}`,
  since: (date) => `Captured since ${date}`,
  until: (date) => `Captured until ${date}`,
  verdict: (verdict) => (verdict === "copy" ? "Only copies" : "Only copies and related files"),
  top: (count) => `Up to ${count} results`,
  oldest_first: () => "Oldest first",
  similarity: (measure) => `Ranked by ${measure}`,
  verify: () => "Not verified",
};

/** Return those of the route `parameters` that are filters. */
export function selectFilters(parameters) {
  return Object.fromEntries(Object.keys(FILTER_LABELS).map((name) => [name, parameters[name]]));
}

/** Show the chips, and return the response of /api/search/scope, or null if nothing is hidden. */
export async function renderActiveFilters(parameters, signal) {
  renderChips(parameters, {}); // so that an invalid filter can be removed
  const { kind, folder, since, until } = parameters;
  if (!(kind || folder || since || until)) return null;
  const scope = await fetchJson("/api/search/scope", { kind, folder, since, until }, { signal });
  renderChips(parameters, scope.hidden);
  return scope;
}

function renderChips(parameters, hiddenCounts) {
  const chips = Object.entries(FILTER_LABELS)
    .filter(([name]) => parameters[name])
    .map(([name, getLabel]) => {
      const label = getLabel(parameters[name]);
      const count =
        name in hiddenCounts &&
        createSpan("muted", `hides ${formatCount(hiddenCounts[name], "file")}`);
      return createRemovableChip([createSpan("", label, " "), count], label, () =>
        updateRoute({ [name]: null }),
      );
    });
  setChildren(getElement("active-filters"), chips);
}

attachDirectoryPicker(getElement("search-directory-button"), getElement("search-form").folder);
