// The clusters page: the library's scenes, bursts and topics, and the files of one cluster.

import { fetchJson, LatestTaskRunner } from "./api-client.js";
import {
  createErrorNotice,
  createFileCard,
  createNotice,
  createSection,
  createThumbnail,
} from "./components.js";
import { createButton, createDiv, createSpan, getElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { createJobProgress, JOB_TITLES } from "./job-progress.js";
import { getRoute, navigate, updateRoute } from "./router.js";
import { hasSemanticVectors } from "./semantic-offer.js";
import {
  getEmptyLibraryMessage,
  isJobRunning,
  refreshStatus,
  serverState,
} from "./server-status.js";

const CLUSTERS_PER_PAGE = 48;
const PREVIEW_FILE_COUNT = 4;
const MAX_LISTED_FILES = 1000;
const LISTS = {
  scenes: { noun: "scene", badge: "representative" },
  bursts: { noun: "burst", badge: "sharpest" },
  topics: { noun: "topic", badge: "representative" },
};

const content = getElement("clusters-content");
const jobContainer = getElement("clusters-job");
const jobProgress = createJobProgress();
const loadRunner = new LatestTaskRunner();
const startedLists = new Set(); // a list is clustered automatically only once, since it can fail
let renderedKey = null;

/** Show `list` from the cluster with index `at`, or the files of the cluster with index `open`. */
export function showPage({ list, at, open }) {
  const listName = Object.hasOwn(LISTS, list) ? list : "scenes";
  for (const link of getElement("cluster-tabs").children) {
    link.ariaCurrent = link.hash.endsWith(listName) ? "page" : null;
  }
  const needsVectors = listName === "topics" && !hasSemanticVectors();
  getElement("clusters-offer").hidden = !needsVectors;
  renderJob();
  loadRunner.run(
    async (signal) => {
      const emptyMessage = getEmptyLibraryMessage();
      if (needsVectors || emptyMessage) {
        replaceContent(null, emptyMessage && createNotice(emptyMessage));
      } else {
        await loadClusters(listName, Number(open ?? at ?? 0), open !== undefined, signal);
      }
    },
    (error) => replaceContent(null, createErrorNotice(error.message)),
  );
}

async function loadClusters(listName, offset, isOpen, signal) {
  const limit = isOpen ? 1 : CLUSTERS_PER_PAGE;
  const files = isOpen ? MAX_LISTED_FILES : PREVIEW_FILE_COUNT;
  const parameters = { list: listName, offset, limit, files };
  const page = await fetchJson("/api/clusters/page", parameters, { signal });
  if (page.total === null && !isJobRunning() && !startedLists.has(listName)) {
    await startClustering(listName);
  }
  const key = JSON.stringify([parameters, page, isJobRunning()]);
  if (key === renderedKey) return;
  const [cluster] = page.clusters;
  replaceContent(
    key,
    page.is_outdated && !isJobRunning() && createUpdateRow(listName, page.total),
    isOpen && cluster ? createFileList(listName, cluster) : createOverview(listName, page, offset),
  );
}

function replaceContent(key, ...children) {
  renderedKey = key;
  setChildren(content, ...children);
}

async function startClustering(listName) {
  startedLists.add(listName);
  try {
    await fetchJson("/api/clusters", { list: listName }, { method: "POST" });
    await refreshStatus();
  } catch (error) {
    setChildren(jobContainer, createErrorNotice(error.message));
  }
}

function renderJob() {
  const { job } = serverState.status;
  if (isJobRunning() && job.kind !== "semantic") {
    jobProgress.showIn(jobContainer, job);
  } else {
    const hasFailed = job?.kind === "cluster" && job.error;
    setChildren(jobContainer, hasFailed && createErrorNotice(job.error, JOB_TITLES.cluster));
  }
}

function createUpdateRow(listName, total) {
  return createDiv(
    "row",
    createButton(`Find ${listName}`, () => startClustering(listName), { className: "primary" }),
    total !== null && createSpan("muted", "The library has changed since these were found."),
  );
}

function createOverview(listName, { total, clusters }, offset) {
  if (total === null) return null;
  const { noun } = LISTS[listName];
  if (!total) return createNotice(`No ${noun} has more than one file.`);
  const cards = clusters.map((cluster, index) => createClusterCard(cluster, offset + index));
  const createStepButton = (label, step, disabled) =>
    createButton(label, () => updateRoute({ at: offset + step * CLUSTERS_PER_PAGE }), { disabled });
  const pagination =
    total > CLUSTERS_PER_PAGE &&
    createDiv(
      "row",
      createStepButton("Previous", -1, offset === 0),
      createStepButton("Next", 1, offset + clusters.length >= total),
      createSpan("muted", `${offset + 1} to ${offset + clusters.length}`),
    );
  const title = `${formatCount(total, noun)} of several files, largest first`;
  return createSection("cluster-overview", title, [pagination, createDiv("card-grid", cards)]);
}

function createClusterCard({ size, files }, index) {
  if (!files.length) return null; // they have left the library
  const thumbnails = files.map(({ id }) => createThumbnail(id));
  return createFileCard(
    files[0].path,
    createSpan("mosaic", thumbnails),
    () => updateRoute({ open: index }),
    createSpan("muted", formatCount(size, "file")),
  );
}

function createFileList(listName, { size, files }) {
  const cards = files.map(({ id, path }, index) =>
    createFileCard(
      path,
      createThumbnail(id),
      () => navigate("search", { media: id }),
      index === 0 && createSpan("badge kept", LISTS[listName].badge),
    ),
  );
  const backButton = createButton(`All ${listName}`, () => updateRoute({ open: null }));
  const note = size > MAX_LISTED_FILES && "To list every file, run: resight cluster --csv";
  return createSection(
    "cluster-files",
    `${formatCount(size, "file")} of one ${LISTS[listName].noun}`,
    [
      createDiv(
        "row",
        backButton,
        createSpan("muted", note || "Select a file to use it as a query."),
      ),
      createDiv("card-grid", cards),
    ],
  );
}

function refreshPage() {
  const { page, parameters } = getRoute();
  if (page === "clusters") showPage(parameters);
}

addEventListener("jobchange", refreshPage);
addEventListener("librarychange", refreshPage);
addEventListener("libraryinfochange", () => {
  if (getRoute().parameters.list === "topics") refreshPage(); // they need semantic vectors
});
