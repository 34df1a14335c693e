// Small elements that several pages use.

import { buildApiUrl, buildThumbnailUrl } from "./api-client.js";
import { createButton, createElement, createSpan } from "./dom.js";
import { formatPercentage, getDirectory, getFileName } from "./format.js";

/** Create a button that displays its keyboard shortcut `key`. The page handles the key itself. */
export function createShortcutButton(key, label, onclick, properties) {
  const keyHint = createElement("kbd", { ariaHidden: true }, key.toUpperCase());
  return createButton([label, keyHint], onclick, { ariaKeyShortcuts: key, ...properties });
}

export function createNotice(...children) {
  return createElement("p", { className: "notice" }, ...children);
}

export function createLoadingNotice(message) {
  return createNotice(createElement("progress", { ariaLabel: "Progress" }), message);
}

/** Create an alert. The optional `subject`, such as a file name, precedes `message`. */
export function createErrorNotice(message, subject) {
  const text = subject ? `${subject}: ${message}` : message;
  return createElement("p", { className: "notice error", role: "alert" }, text);
}

export function createVerdictBadge({ verdict }) {
  return createSpan(`badge ${verdict}`, verdict);
}

/** Create the stored thumbnail nearest to `time`, which is optional, in seconds. */
export function createThumbnail(fileId, time) {
  return createElement("img", { loading: "lazy", alt: "", src: buildThumbnailUrl(fileId, time) });
}

/** Create the frame at `time` seconds. The stored thumbnail shows until the file is decoded. */
export function createSharpPreview(fileId, time) {
  const src = buildApiUrl(`/api/media/${fileId}/frame`, { time });
  const thumbnail = createThumbnail(fileId, time);
  const frame = createElement("img", { loading: "lazy", alt: "", src });
  frame.onload = () => thumbnail.remove();
  frame.onerror = () => frame.remove();
  return createSpan("preview", thumbnail, frame);
}

export function createSection(id, title, content) {
  return createElement("section", { id }, createElement("h2", {}, title), content);
}

/** Create a button that shows `content`, and calls `remove`. `name` identifies it to screen readers. */
export function createRemovableChip(content, name, remove) {
  const cross = createElement("span", { ariaHidden: true }, "×");
  return createButton([...content, cross], remove, { className: "chip", title: `Remove: ${name}` });
}

/** Create a clickable card with the element `preview`, the file's name and `details`. */
export function createFileCard(path, preview, onclick, ...details) {
  const name = createSpan("file-name", getFileName(path));
  return createElement(
    "button",
    { type: "button", className: "card", title: path, onclick },
    preview,
    name,
    ...details,
  );
}

/** Create a line with the directory of `path`, truncated at its start. */
export function createDirectoryLabel(path) {
  return createSpan("muted truncated directory", createElement("bdi", {}, getDirectory(path)));
}

/** Create a list of `{ path, cause }` records. */
export function createProblemList(problems) {
  const items = problems.map(({ path, cause }) =>
    createElement("li", {}, createSpan("file-name", path), ` ${cause}`),
  );
  return createElement("ul", { className: "item-list" }, items);
}

/** Position `element` over a time range of a timeline, and return it. Ranges are in seconds. */
export function positionOnTimeline(element, [start, end], [timelineStart, timelineEnd]) {
  const duration = timelineEnd - timelineStart;
  element.style.left = formatPercentage(start - timelineStart, duration);
  element.style.width = formatPercentage(end - start, duration);
  return element;
}
