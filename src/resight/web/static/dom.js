// DOM helpers. Strings enter the document only as text nodes, never as HTML.

export function getElement(id) {
  return document.getElementById(id);
}

function flattenChildren(children) {
  return children.flat(2).filter(Boolean);
}

/**
 * Create an element with the given DOM `properties`.
 * `children` are nodes, strings or arrays of them. Falsy children are omitted.
 */
export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...flattenChildren(children));
  return element;
}

/** Replace the children of `element`. `children` are as in `createElement`. */
export function setChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
}

export function createDiv(className, ...children) {
  return createElement("div", { className }, ...children);
}

export function createSpan(className, ...children) {
  return createElement("span", { className }, ...children);
}

/** Create a button that does not submit its form. */
export function createButton(label, onclick, properties) {
  return createElement("button", { type: "button", onclick, ...properties }, label);
}

/** Set each named field of `form` to its value in `parameters`, or clear it. */
export function fillForm(form, parameters) {
  for (const field of form.elements) {
    if (field.type === "checkbox") {
      field.checked = parameters[field.name] === field.value;
    } else if (field.name) {
      field.value = parameters[field.name] ?? "";
    }
  }
}

/** Return the trimmed values of `form` by field name. */
export function readForm(form) {
  const entries = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
  return Object.fromEntries(entries);
}
