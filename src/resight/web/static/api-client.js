// Requests to the HTTP API.

import { getSessionKey } from "./session.js";

/** Append `parameters` to `path` as a query string, without empty values. An array repeats. */
export function buildUrl(path, parameters = {}) {
  const entries = Object.entries(parameters)
    .flatMap(([name, value]) => [value].flat().map((item) => [name, item]))
    .filter(([, value]) => (value ?? "") !== "");
  return entries.length ? `${path}?${new URLSearchParams(entries)}` : path;
}

/** Return the URL of an API route, including the session key that the server requires. */
export function buildApiUrl(path, parameters) {
  return buildUrl(path, { ...parameters, session: getSessionKey() });
}

/** Return the URL of the stored thumbnail nearest to `time`, which is optional, in seconds. */
export function buildThumbnailUrl(fileId, time) {
  return buildApiUrl(`/api/files/${fileId}/thumbnail`, { time });
}

/**
 * Request an API route and return its parsed body, or null if it has none.
 * @param {string} path
 * @param {object} [parameters] Query parameters.
 * @param {RequestInit} [options] Options of `fetch`.
 * @throws {Error} With a message for the user, if the request fails.
 */
export async function fetchJson(path, parameters, options) {
  const response = await fetch(buildApiUrl(path, parameters), options).catch(() => {
    throw new Error('Cannot connect to the server. Check that "resight serve" is running.');
  });
  const body = await response.json().catch(() => null);
  options?.signal?.throwIfAborted();
  if (!response.ok) throw new Error(getErrorMessage(response, body));
  return body;
}

function getErrorMessage(response, body) {
  if (!Array.isArray(body?.detail)) return body?.detail ?? response.statusText;
  const [validationError] = body.detail;
  return `${validationError.loc.at(-1)}: ${validationError.msg}`;
}

/** Runs one asynchronous task at a time: starting a task aborts the previous one. */
export class LatestTaskRunner {
  #abortController = null;

  /**
   * @param {(signal: AbortSignal) => Promise<void>} task
   * @param {(error: Error) => void} handleError Not called for a task that was aborted.
   */
  async run(task, handleError) {
    this.abort();
    this.#abortController = new AbortController();
    const { signal } = this.#abortController;
    try {
      await task(signal);
    } catch (error) {
      if (!signal.aborted) handleError(error);
    }
  }

  abort() {
    this.#abortController?.abort();
  }
}
