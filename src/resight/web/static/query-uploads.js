// Uploads the files that the user chooses, drops or pastes, and links to a search for each.
// The route parameter `uploads` lists their ids, so that the links survive a reload.

import { fetchJson, LatestTaskRunner } from "./api-client.js";
import { createErrorNotice, createLoadingNotice } from "./components.js";
import { createElement, getElement, readForm, setChildren } from "./dom.js";
import { getFileName } from "./format.js";
import { loadExamples, parseIds } from "./query-examples.js";
import { buildRouteUrl, navigate } from "./router.js";
import { selectFilters } from "./search-filters.js";

const MAX_UPLOAD_COUNT = 16;

const errorContainer = getElement("upload-errors");
const linkContainer = getElement("upload-links");
const progressContainer = getElement("upload-progress");
const uploadRunner = new LatestTaskRunner();
const linkRunner = new LatestTaskRunner();

/** Show a link for each id in `uploads`, and one for all together. They keep the filters. */
export function renderUploadLinks(uploads, parameters) {
  const createLink = (label, media) => {
    const href = buildRouteUrl("search", { media, ...selectFilters(parameters), uploads });
    const ariaCurrent = media === parameters.media ? "page" : null;
    return createElement("a", { href, ariaCurrent }, label);
  };
  linkRunner.run(
    async (signal) => {
      const files = await loadExamples(parseIds(uploads), signal);
      const links = files.map(({ id, path }) => createLink(getFileName(path), id));
      setChildren(linkContainer, links, uploads && createLink("All as one query", uploads));
    },
    () => setChildren(linkContainer), // an upload has expired, which its search reports
  );
}

function showError(message, fileName) {
  errorContainer.append(createErrorNotice(message, fileName));
}

/** Upload `files` as new queries, keeping the current filters. */
function startUpload(files, includesDirectory = false) {
  if (!files.length && !includesDirectory) return;
  const filters = selectFilters(readForm(getElement("search-form")));
  navigate("search", filters);
  setChildren(errorContainer);
  if (includesDirectory) {
    showError("A directory cannot be uploaded. Drop its files, or run: resight search DIRECTORY");
  }
  if (files.length > MAX_UPLOAD_COUNT) {
    showError(
      `Only the first ${MAX_UPLOAD_COUNT} files are uploaded. For more, run: resight search DIRECTORY`,
    );
  }
  uploadRunner.run(
    (signal) => uploadQueries(files.slice(0, MAX_UPLOAD_COUNT), filters, signal),
    (error) => showError(error.message),
  );
}

/** Upload each of `files`, and search for the first readable one. */
async function uploadQueries(files, filters, signal) {
  const ids = [];
  for (const file of files) {
    setChildren(progressContainer, createLoadingNotice(`Uploading ${file.name}…`));
    const upload = await uploadFile(file, signal);
    if (upload) ids.push(upload.id);
  }
  setChildren(progressContainer);
  const uploads = ids.length > 1 ? ids.join() : null;
  navigate("search", { media: ids[0], ...filters, uploads }, { replace: true });
}

/** Return the server's record of the upload, or show the error and return null. */
async function uploadFile(file, signal) {
  const body = new FormData();
  body.append("file", file);
  try {
    return await fetchJson("/api/uploads", {}, { method: "POST", body, signal });
  } catch (error) {
    signal.throwIfAborted();
    showError(error.message, file.name);
    return null;
  }
}

function handleDrop(event) {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const files = items
    .filter((item) => !item.webkitGetAsEntry()?.isDirectory)
    .map((item) => item.getAsFile());
  startUpload(files, files.length < items.length);
}

getElement("file-button").onclick = () => getElement("file-input").click();
getElement("file-input").onchange = ({ target }) => {
  startUpload([...target.files]);
  target.value = ""; // so that choosing the same file again fires "change"
};
document.onpaste = (event) => startUpload([...event.clipboardData.files]);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = handleDrop;
addEventListener("hashchange", () => setChildren(errorContainer));
getElement("search-form").addEventListener("submit", () => setChildren(errorContainer));
