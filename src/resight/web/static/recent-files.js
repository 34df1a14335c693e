// The files that were added last, which the search page shows until there is a query.

import { fetchJson } from "./api-client.js";
import { createFileCard, createNotice, createSection, createThumbnail } from "./components.js";
import { createDiv } from "./dom.js";
import { getRoute, navigate } from "./router.js";
import { selectFilters } from "./search-filters.js";
import { getEmptyLibraryMessage } from "./server-status.js";

const RECENT_FILE_COUNT = 24;

export async function createRecentFiles(signal) {
  const parameters = { sort: "added", limit: RECENT_FILE_COUNT };
  const { files } = await fetchJson("/api/files", parameters, { signal });
  if (!files.length) return createNotice(getEmptyLibraryMessage());
  const cards = files.map(({ id, path }) => {
    const search = () => navigate("search", { media: id, ...selectFilters(getRoute().parameters) });
    return createFileCard(path, createThumbnail(id), search);
  });
  return createSection("recent-files", "Recently added", createDiv("card-grid", cards));
}
