// The totals and the tabs above the duplicates page.

import { buildApiUrl } from "./api-client.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { formatBytes, formatCount, formatDateTime } from "./format.js";
import { buildRouteUrl } from "./router.js";
import { isJobRunning } from "./server-status.js";

/** The titles of the lists that /api/review returns, by name. */
export const GROUP_LIST_TITLES = {
  groups: "Duplicate groups",
  versions: "Versions",
  partial: "Partial copies",
  unchecked: "Unchecked",
};

/** Display the totals and the tabs for a response of /api/review. */
export function renderSummary(review, activeListName) {
  setChildren(getElement("review-summary"), review.found && formatTotals(review));
  getElement("export-link").href = buildApiUrl("/api/review/export");
  getElement("export-link").hidden = !review.found;
  getElement("clean-button").hidden = !review.spare;
  getElement("undo-clean-button").hidden = !review.can_undo;
  getElement("review-outdated").hidden = !review.outdated_by || isJobRunning();
  renderTabs(review, activeListName);
}

function formatTotals({ found, counts, spare, freed, reviewed }) {
  const sentences = [
    `${formatCount(spare, "spare file")}, ${formatBytes(freed)} to free.`,
    `${reviewed.toLocaleString()} of ${formatCount(counts.groups, "group")} reviewed.`,
    `Last search: ${formatDateTime(found)}.`,
  ];
  return sentences.join(" ");
}

function renderTabs({ counts, skipped }, activeListName) {
  const tabs = Object.entries(GROUP_LIST_TITLES)
    .filter(([name]) => counts[name] || name === "groups")
    .map(([name, title]) => [name, `${title} (${counts[name].toLocaleString()})`]);
  if (counts.directories) tabs.unshift(["directories", "By directory"]);
  if (skipped.length) tabs.push(["skipped", `Skipped (${skipped.length})`]);
  tabs.push(["decisions", "Decisions"]);
  const links = tabs.map(([name, title]) => {
    const href = buildRouteUrl("duplicates", { list: name });
    return createElement(
      "a",
      { href, ariaCurrent: name === activeListName ? "page" : null },
      title,
    );
  });
  // Unchanged links are not replaced, so that they keep the focus.
  const container = getElement("review-tabs");
  if (container.innerHTML !== links.map((link) => link.outerHTML).join(""))
    setChildren(container, links);
}
