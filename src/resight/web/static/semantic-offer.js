// Offers to add the semantic vectors that a search by description needs, and shows the progress.

import { fetchJson } from "./api-client.js";
import { createErrorNotice } from "./components.js";
import { createButton, createSpan, setChildren } from "./dom.js";
import { formatBytes } from "./format.js";
import { createJobProgress } from "./job-progress.js";
import { isJobRunning, refreshStatus, serverState } from "./server-status.js";

const containers = document.querySelectorAll(".semantic-offer");
const progressNotices = [...containers].map(() => createJobProgress());

/** Return whether every file can be searched by its meaning. */
export function hasSemanticVectors() {
  const { semantic, semantic_pending: pendingCount } = serverState.libraryInfo ?? {};
  return semantic && !pendingCount;
}

function renderOffers() {
  if (!serverState.libraryInfo) return;
  const { job, progress } = serverState.status;
  const semanticJob = job?.kind === "semantic" ? job : null;
  for (const [index, container] of containers.entries()) {
    if (semanticJob && isJobRunning()) {
      progressNotices[index].showIn(container, semanticJob);
    } else if (hasSemanticVectors() || (serverState.libraryInfo.semantic && progress)) {
      setChildren(container);
    } else {
      const error = semanticJob?.error && createErrorNotice(semanticJob.error);
      setChildren(container, createOffer(container), error);
    }
  }
}

function createOffer(container) {
  const { status, libraryInfo } = serverState;
  const text = libraryInfo.semantic
    ? "Some files cannot be searched by description or topic yet."
    : "Searching by description or topic needs semantic vectors. Adding them downloads a model " +
      `of ${formatBytes(status.semantic_download_bytes)} once. Your files stay on this computer.`;
  async function startJob() {
    try {
      await fetchJson("/api/semantic", {}, { method: "POST" });
      await refreshStatus();
    } catch (error) {
      container.append(createErrorNotice(error.message));
    }
  }
  return [createSpan("muted", text), createButton("Add semantic vectors", startJob)];
}

addEventListener("jobchange", renderOffers);
addEventListener("libraryinfochange", renderOffers);
