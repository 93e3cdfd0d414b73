// DOM construction. A string only ever becomes a text node, so model output is never parsed as markup.

const renderedDataById = new Map();

export const getElement = (id) => document.getElementById(id);

/** Create an element, as in `createElement("span.pill.local", "text", node)`. Falsy `children` are omitted. */
export function createElement(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  element.classList.add(...classNames);
  for (const child of children.flat()) {
    if (child) element.append(child);
  }
  return element;
}

/**
 * Replace the children of the element `id` with `createChildren()`, unless `data` is unchanged.
 * Skipping the update preserves the text selection, and stops a screen reader from repeating the content.
 */
export function renderIfChanged(id, data, createChildren) {
  const serializedData = JSON.stringify(data);
  if (renderedDataById.get(id) === serializedData) return;
  renderedDataById.set(id, serializedData);
  getElement(id).replaceChildren(...createChildren());
}

/** Create a pill with the model's `name`, and its location if `modelStatus` is known. */
export function createModelPill(name, modelStatus) {
  if (!modelStatus) return createElement("span.pill", name);
  const locationText = modelStatus.starter ? "local starter" : modelStatus.location;
  return createElement(`span.pill.${modelStatus.location}`, `${name} · ${locationText}`);
}
