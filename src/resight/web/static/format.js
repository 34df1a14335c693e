// Formats values for display.

const BYTE_UNITS = ["bytes", "KB", "MB", "GB", "TB"];

/** Format `seconds` as "1:15.5" or "1:01:15.5". */
export function formatTime(seconds) {
  const totalTenths = Math.round(seconds * 10);
  const hours = Math.floor(totalTenths / 36000);
  const minutes = Math.floor(totalTenths / 600) % 60;
  const paddedSeconds = ((totalTenths % 600) / 10).toFixed(1).padStart(4, "0");
  if (!hours) return `${minutes}:${paddedSeconds}`;
  return `${hours}:${String(minutes).padStart(2, "0")}:${paddedSeconds}`;
}

/** Format a `[start, end]` pair of seconds. */
export function formatTimeRange([start, end]) {
  return `${formatTime(start)}–${formatTime(end)}`;
}

/** Format an ISO 8601 timestamp as "2021-04-30". An absent timestamp gives undefined. */
export function formatDate(timestamp) {
  return timestamp?.slice(0, 10);
}

/** Format an ISO 8601 timestamp as "2021-04-30 12:00". */
export function formatDateTime(timestamp) {
  return timestamp.slice(0, 16).replace("T", " ");
}

/** Format `byteCount` in decimal units, such as "1.5 MB". */
export function formatBytes(byteCount) {
  const exponent = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log10(byteCount || 1) / 3));
  const value = exponent ? (byteCount / 1000 ** exponent).toFixed(1) : byteCount;
  return `${value} ${BYTE_UNITS[exponent]}`;
}

/** Format `count` with `noun` in the singular or the plural. */
export function formatCount(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/** Format the fraction `value / total` as a CSS percentage. */
export function formatPercentage(value, total) {
  return `${(100 * value) / (total || 1)}%`;
}

export function formatDimensions({ width, height }) {
  return `${width} × ${height}`;
}

/** Describe how close a copy is to the source. Return "" if there is no `provenance` or reason. */
export function formatProvenance(provenance) {
  if (!provenance?.reasons.length) return "";
  const relation = provenance.rank === 1 ? "closest to" : "further from";
  return `${relation} the source: ${provenance.reasons.join(", ")}`;
}

/** Return the last component of a POSIX or Windows path. */
export function getFileName(path) {
  return path.split(/[\\/]/).pop();
}

/** Return the directory of `path`, with its trailing separator. */
export function getDirectory(path) {
  return path.slice(0, -getFileName(path).length);
}

/** Return the shortest endings, in whole components, that tell two different paths apart. */
export function getDistinctLabels(firstPath, secondPath) {
  const componentLists = [firstPath, secondPath].map((path) => path.split(/[\\/]/));
  const [first, second] = componentLists;
  let count = 1;
  while (count < first.length && first.at(-count) === second.at(-count)) count++;
  return componentLists.map((components) => components.slice(-count).join("/") || "/");
}
