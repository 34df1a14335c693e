// The search page: runs the search that the route describes, and repeats it when files arrive.
//
// In the route, `media` lists the ids of the query's examples, separated by commas. `match` is the
// id of the match in the viewer, and `at` is the query's time at which the viewer opens.

import { buildUrl, fetchJson, LatestTaskRunner } from "./api-client.js";
import { createErrorNotice, createLoadingNotice } from "./components.js";
import { fillForm, getElement, readForm, setChildren } from "./dom.js";
import { getFileName } from "./format.js";
import { closeViewer, openViewer } from "./match-viewer.js";
import { QueryEditor } from "./query-editor.js";
import { loadExamples, parseIds, renderExamples } from "./query-examples.js";
import { renderUploadLinks } from "./query-uploads.js";
import { createRecentFiles } from "./recent-files.js";
import { getRoute, navigate } from "./router.js";
import { renderActiveFilters } from "./search-filters.js";
import { createSearchResults } from "./search-results.js";
import "./semantic-offer.js";
import { serverState } from "./server-status.js";

const DEFAULT_RESULT_COUNT = 24;
// These apply only to a query that is one file.
const SINGLE_FILE_NAMES = ["box", "from", "to", "verdict", "similarity"];

const form = getElement("search-form");
const resultsContainer = getElement("search-results");
const editor = new QueryEditor(form, submitSearch);
const searchRunner = new LatestTaskRunner();
const responseCache = new Map(); // by query string, so that Back does not repeat a search
let renderedKey = null; // the query string of the results on the page
let formKey = null; // the query string whose values the form shows
let isWaitingForInfo = false; // a search starts once the state of the library is known
let searchedState = null; // the result of getLibraryState when the cached responses were requested

/** Show the search for the route's parameters. */
export function showPage({ match: matchId, at, uploads, ...parameters }) {
  isWaitingForInfo = isQuery(parameters) && !serverState.libraryInfo;
  if (isWaitingForInfo) return;
  const searchKey = buildUrl("", parameters);
  if (!matchId) closeViewer();
  if (searchKey !== formKey) fillForm(form, parameters);
  formKey = searchKey;
  if (!matchId) discardOutdatedResponses();
  renderUploadLinks(uploads, parameters);
  searchRunner.run(async (signal) => {
    if (searchKey !== renderedKey) await renderSearch(searchKey, parameters, signal);
    const matches = responseCache.get(searchKey)?.matches ?? [];
    const match = matches.find(({ id }) => id === Number(matchId));
    if (!match) return;
    const startTime = at === undefined ? undefined : Number(at);
    const content = { query: editor.query, match, matches, startTime };
    openViewer("match", `${searchKey} ${matchId} ${at}`, () => content);
  }, showSearchError);
}

export function leavePage() {
  searchRunner.abort();
  closeViewer();
  editor.pause();
}

function showSearchError(error) {
  const queryName = editor.query && getFileName(editor.query.path);
  setChildren(resultsContainer, createErrorNotice(error.message, queryName));
}

async function renderSearch(searchKey, parameters, signal) {
  renderedKey = null;
  const exampleIds = parseIds(parameters.media);
  const hasQuery = exampleIds.length > 0 || Boolean(parameters.text);
  const isSingleFile = exampleIds.length === 1 && !parameters.text;
  if (hasQuery) setChildren(resultsContainer, createLoadingNotice("Searching…"));
  if (String(editor.query?.id) !== parameters.media || !isSingleFile) editor.clear();
  renderExamples([]);
  const [examples, scope] = await Promise.all([
    loadExamples(exampleIds, signal),
    renderActiveFilters(parameters, signal),
  ]);
  renderExamples(examples);
  if (isSingleFile) await editor.showQuery(examples[0], parameters, signal);
  if (hasQuery) {
    const request = { top: DEFAULT_RESULT_COUNT, ...parameters, media: exampleIds };
    if (!isSingleFile) for (const name of SINGLE_FILE_NAMES) delete request[name];
    const response = await fetchResponse(searchKey, request, signal);
    setChildren(resultsContainer, createSearchResults(response, request, scope));
  } else {
    setChildren(resultsContainer, await createRecentFiles(signal));
  }
  renderedKey = searchKey;
}

async function fetchResponse(searchKey, request, signal) {
  if (!responseCache.has(searchKey)) {
    const response = await fetchJson("/api/search", request, { method: "POST", signal });
    responseCache.set(searchKey, response);
  }
  return responseCache.get(searchKey);
}

/** Search for the form's values with `overrides` applied, bypassing the cache. */
function submitSearch(overrides = {}) {
  const { media, uploads } = getRoute().parameters;
  const parameters = { media, ...readForm(form), ...overrides };
  responseCache.delete(buildUrl("", parameters));
  renderedKey = null;
  formKey = null;
  navigate("search", { ...parameters, uploads });
}

/** Return a string that changes when a search could find other files, or null during indexing. */
function getLibraryState() {
  const { status, libraryInfo: info } = serverState;
  if (status.progress || !info) return null;
  return [info.images, info.videos, info.frames, info.semantic_frames].join();
}

function discardOutdatedResponses() {
  const libraryState = getLibraryState();
  if (libraryState !== null && libraryState !== searchedState) {
    responseCache.clear();
    renderedKey = null;
  }
  searchedState = libraryState;
}

/** Start a search that waits for the library's totals, or repeat one if indexing has ended. */
function updateSearch() {
  const { page, parameters } = getRoute();
  if (page !== "search" || (parameters.match && !isWaitingForInfo)) return;
  const libraryState = getLibraryState();
  const isOutdated = libraryState !== null && libraryState !== searchedState;
  if (isWaitingForInfo || (isOutdated && isQuery(parameters))) showPage(parameters);
  searchedState = libraryState;
}

function updateRecentFiles() {
  const { page, parameters } = getRoute();
  if (isQuery(parameters)) return;
  renderedKey = null;
  if (page === "search") showPage(parameters);
}

function isQuery({ media, text }) {
  return Boolean(media || text);
}

form.onsubmit = (event) => {
  event.preventDefault();
  submitSearch();
};
getElement("search-filters").onchange = () => form.requestSubmit();
addEventListener("libraryinfochange", updateSearch);
addEventListener("librarychange", updateRecentFiles);
