// Element construction. Camera names and paths are user input, so strings become text nodes and never markup.
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** Replace the children of `element`. Arrays are flattened, and false, null and undefined are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

/**
 * Create an element.
 * @param {string} selector A tag name and its classes, such as "p.muted".
 * @param {...*} children The children, optionally preceded by an object of DOM properties.
 */
export function createElement(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  if (classNames.length) element.classList.add(...classNames);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return setChildren(element, children);
}

export function createSvgElement(tagName, attributes, ...children) {
  const element = document.createElementNS(SVG_NAMESPACE, tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return setChildren(element, children);
}

export function createButton(label, onclick, className = "secondary") {
  return createElement("button", { type: "button", className, onclick }, label);
}

export function formatPercentage(fraction) {
  return `${(100 * fraction).toFixed(3)}%`;
}
