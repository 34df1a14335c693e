// The HTTP API reference, generated from the OpenAPI document.

import { fetchJson } from "./api-client.js";
import { createErrorNotice } from "./components.js";
import { createButton, createElement, createSpan, getElement, setChildren } from "./dom.js";

const INTERNAL_SCHEMA_PATTERN = /^Body_|ValidationError/;

export async function showPage() {
  const page = getElement("api-page");
  try {
    const { paths, components } = await fetchJson("/openapi.json");
    const operationPanels = Object.entries(paths).flatMap(([path, operations]) =>
      Object.entries(operations).map(([method, operation]) =>
        createOperationPanel(path, method, operation),
      ),
    );
    const schemaPanels = Object.entries(components.schemas)
      .filter(([name]) => !INTERNAL_SCHEMA_PATTERN.test(name))
      .map(([name, schema]) => createSchemaPanel(name, schema));
    const documentLink = createElement("a", { href: "/openapi.json" }, "openapi.json");
    const introduction = createElement("p", {}, "OpenAPI document: ", documentLink, ".");
    const title = createElement("h2", {}, "HTTP API reference");
    setChildren(
      page,
      title,
      introduction,
      createIndex(operationPanels),
      operationPanels,
      schemaPanels,
    );
  } catch (error) {
    setChildren(page, createErrorNotice(error.message));
  }
}

/** Create a button for each of `panels` that moves the focus to it. */
function createIndex(panels) {
  const items = panels.map((panel) => {
    const title = panel.firstChild.textContent;
    const button = createButton(title, () => panel.focus(), { className: "link-button" });
    return createElement("li", {}, button);
  });
  return createElement(
    "nav",
    { ariaLabel: "Routes" },
    createElement("ul", { id: "api-index" }, items),
  );
}

/** Describe a JSON Schema in a few words, such as "list of Match". */
function formatType(schema = {}) {
  if (schema.anyOf) {
    const alternatives = schema.anyOf.filter((alternative) => alternative.type !== "null");
    return alternatives.map(formatType).join(" or ");
  }
  if (schema.prefixItems) {
    const itemNames = schema.prefixItems.map(
      (item) => item.title?.toLowerCase() ?? formatType(item),
    );
    return `[${itemNames.join(", ")}]`;
  }
  if (schema.type === "array") return `list of ${formatType(schema.items)}`;
  return schema.enum?.join(" | ") ?? schema.$ref?.split("/").pop() ?? schema.type ?? "";
}

/** Split `text` into strings and, for the parts between backticks, `code` elements. */
function parseInlineCode(text = "") {
  return text.split("`").map((part, index) => (index % 2 ? createElement("code", {}, part) : part));
}

function createFieldItem(name, schema, description) {
  const hasDefault = (schema.default ?? "") !== "";
  const details = createSpan(
    "muted",
    formatType(schema),
    hasDefault && `, default ${schema.default}`,
    description && [". ", parseInlineCode(description)],
  );
  return createElement("li", {}, createElement("code", {}, name), " ", details);
}

function createOperationPanel(
  path,
  method,
  { description, parameters = [], requestBody, responses },
) {
  const responseType = formatType(responses[200]?.content?.["application/json"]?.schema);
  const summary = createElement(
    "p",
    {},
    parseInlineCode(description),
    requestBody && " The body is a multipart form with a file.",
    responseType && ` Returns: ${responseType}.`,
  );
  const items = parameters.map((parameter) =>
    createFieldItem(parameter.name, parameter.schema, parameter.description),
  );
  return createPanel(
    `${method.toUpperCase()} ${path}`,
    summary,
    items.length > 0 && createElement("ul", {}, items),
  );
}

function createSchemaPanel(name, schema) {
  const properties = Object.entries(schema.properties ?? {});
  const items = properties.map(([fieldName, fieldSchema]) =>
    createFieldItem(fieldName, fieldSchema),
  );
  return createPanel(name, items.length ? createElement("ul", {}, items) : formatType(schema));
}

function createPanel(title, ...children) {
  return createElement(
    "article",
    { className: "panel", tabIndex: -1 },
    createElement("h3", {}, title),
    ...children,
  );
}
