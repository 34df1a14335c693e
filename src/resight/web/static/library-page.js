// The library page: a virtualized grid of files that updates when the library changes.

import { fetchJson, LatestTaskRunner } from "./api-client.js";
import {
  createDirectoryLabel,
  createFileCard,
  createProblemList,
  createThumbnail,
} from "./components.js";
import { attachDirectoryPicker } from "./directory-picker.js";
import { createElement, createSpan, fillForm, getElement, readForm, setChildren } from "./dom.js";
import { formatBytes, formatCount, formatDate, formatDimensions, formatTime } from "./format.js";
import { getRoute, navigate } from "./router.js";
import { getEmptyLibraryMessage, serverState } from "./server-status.js";

const PREFETCH_COUNT = 60; // files on each side of the visible range
const MAX_REQUEST_LIMIT = 500;
const ROW_HEIGHT_PX = 268;
const MIN_CARD_WIDTH_PX = 160;
const CARD_GAP_PX = 12;

const grid = getElement("library-grid");
const filterForm = getElement("library-filters");
const statusElement = getElement("library-status");
const problemsPanel = getElement("library-problems");
const loadRunner = new LatestTaskRunner();
// Keyed by content, so that a card keeps its image and focus when its position changes.
const cardsByKey = new Map();
let loadedPage = { offset: 0, files: [], total: 0 };
let filters = {};
let isLoading = false;
let isStale = false;

export function showPage(parameters) {
  filters = parameters;
  if (!filterForm.contains(document.activeElement)) fillForm(filterForm, parameters);
  renderProblems();
  loadVisibleFiles();
}

function getColumnCount() {
  return Math.max(
    1,
    Math.floor((grid.clientWidth + CARD_GAP_PX) / (MIN_CARD_WIDTH_PX + CARD_GAP_PX)),
  );
}

/** Return the half-open range of file indices in view, with one more row on each side. */
function getVisibleRange() {
  const columnCount = getColumnCount();
  const scrollTop = -grid.getBoundingClientRect().top;
  const firstRow = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT_PX) - 1);
  const endRow = Math.ceil((scrollTop + innerHeight) / ROW_HEIGHT_PX) + 1;
  return { startIndex: firstRow * columnCount, endIndex: endRow * columnCount };
}

/** Fetch all visible files in one request, so that no file appears twice during indexing. */
function loadVisibleFiles() {
  isLoading = true;
  isStale = false;
  loadRunner.run(fetchVisibleFiles, (error) => {
    isLoading = false;
    setChildren(statusElement, error.message);
  });
}

async function fetchVisibleFiles(signal) {
  const { startIndex, endIndex } = getVisibleRange();
  const offset = Math.max(0, startIndex - PREFETCH_COUNT);
  const limit = Math.min(MAX_REQUEST_LIMIT, endIndex + PREFETCH_COUNT - offset);
  const { files, total } = await fetchJson("/api/files", { ...filters, offset, limit }, { signal });
  loadedPage = { offset, files, total };
  isLoading = false;
  renderFileCount();
  renderGrid();
}

function renderFileCount() {
  const message = loadedPage.total
    ? `${formatCount(loadedPage.total, "file")}. Select one to use it as a query.`
    : (getEmptyLibraryMessage() ?? "No file matches these filters.");
  setChildren(statusElement, message);
}

function renderGrid() {
  if (getRoute().page !== "library") return;
  grid.style.height = `${Math.ceil(loadedPage.total / getColumnCount()) * ROW_HEIGHT_PX}px`;
  const { startIndex, endIndex } = getVisibleRange();
  const visibleEntries = new Map();
  for (let index = startIndex; index < Math.min(endIndex, loadedPage.total); index++) {
    const file = loadedPage.files[index - loadedPage.offset];
    if (file) {
      visibleEntries.set(`${file.id} ${file.sha256} ${file.path} ${file.problem}`, { file, index });
    } else {
      isStale = true;
    }
  }
  updateCards(visibleEntries);
  // One request at a time, because dragging the scroll bar passes thousands of rows.
  if (isStale && !isLoading) loadVisibleFiles();
}

/** Make the grid's cards match `visibleEntries`, in document order for the Tab key. */
function updateCards(visibleEntries) {
  const columnCount = getColumnCount();
  const columnWidth = (grid.clientWidth + CARD_GAP_PX) / columnCount;
  for (const [key, card] of cardsByKey) {
    if (!visibleEntries.has(key)) {
      card.remove();
      cardsByKey.delete(key);
    }
  }
  let nextCard = grid.firstChild;
  for (const [key, { file, index }] of visibleEntries) {
    if (!cardsByKey.has(key)) cardsByKey.set(key, createLibraryCard(file));
    const card = cardsByKey.get(key);
    if (card === nextCard) {
      nextCard = nextCard.nextSibling;
    } else {
      grid.insertBefore(card, nextCard);
    }
    card.style.left = `${(index % columnCount) * columnWidth}px`;
    card.style.top = `${Math.floor(index / columnCount) * ROW_HEIGHT_PX}px`;
    card.style.width = `${columnWidth - CARD_GAP_PX}px`;
  }
}

function createLibraryCard(file) {
  const extent = file.kind === "video" ? formatTime(file.duration) : formatDimensions(file);
  const details = file.problem
    ? createElement("span", { className: "warning truncated", title: file.problem }, file.problem)
    : createSpan("muted truncated", `${extent}, ${formatBytes(file.bytes)}`);
  const date = createSpan("muted", formatDate(file.captured));
  const searchForFile = () => navigate("search", { media: file.id });
  return createFileCard(
    file.path,
    createThumbnail(file.id),
    searchForFile,
    createDirectoryLabel(file.path),
    details,
    date,
  );
}

function renderProblems() {
  const {
    vanished = [],
    skipped = [],
    partly_read: partlyRead = [],
  } = serverState.libraryInfo ?? {};
  const missing = vanished.map((path) => ({ path, cause: "was moved or deleted after indexing" }));
  const problemsByLabel = { skipped, missing, "partly read": partlyRead };
  const counts = Object.entries(problemsByLabel)
    .filter(([, problems]) => problems.length)
    .map(([label, problems]) => `${problems.length.toLocaleString()} ${label}`);
  problemsPanel.hidden = !counts.length;
  setChildren(
    problemsPanel,
    createElement("summary", { className: "warning" }, `Files with problems: ${counts.join(", ")}`),
    problemsPanel.open && createProblemList(Object.values(problemsByLabel).flat()),
  );
}

function applyFilters() {
  scrollTo(0, 0);
  navigate("library", readForm(filterForm), { replace: true });
}

filterForm.onsubmit = (event) => event.preventDefault();
filterForm.oninput = applyFilters;
filterForm.folder.onchange = applyFilters;
attachDirectoryPicker(getElement("library-directory-button"), filterForm.folder);
problemsPanel.ontoggle = renderProblems;
addEventListener("librarychange", () => {
  isStale = true;
  renderGrid();
});
addEventListener("libraryinfochange", () => {
  renderProblems();
  renderFileCount();
});
addEventListener("scroll", renderGrid, { passive: true });
addEventListener("resize", renderGrid);
