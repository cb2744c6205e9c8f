// Builds and updates elements. A string is always text, never markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: MouseEvent) => void)>} Attributes */

/**
 * An element. `onclick` and `style` are set as properties, since the page's policy forbids them as
 * attributes.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * A text node, with the control characters spelled out that would show as boxes or not at all.
 * @param {string} words
 */
export function text(words) {
  const spell = (/** @type {string} */ control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return new Text(words.replace(/[^\P{Cc}\n\r\t]/gu, spell));
}

/**
 * Gives `parent` these children, changing only what differs, so that focus, selection and scroll
 * positions survive a refresh. Children that may change places need a `data-key`.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function render(parent, ...children) {
  const old = new Map(keyed([...parent.childNodes]));
  const kept = keyed(nodes(children)).map(([key, node]) => {
    const match = old.get(key);
    old.delete(key);
    return match ? patch(match, node) : node;
  });
  for (const node of old.values()) parent.removeChild(node);
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @template {HTMLElement | SVGElement} Filled
 * @param {Filled} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === null || value === undefined) continue;
    if (typeof value === "function") element.onclick = value;
    else if (name === "style") element.style.cssText = String(value);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * @param {(Child | Child[])[]} children
 * @returns {Node[]}
 */
function nodes(children) {
  return children
    .flat()
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : text(String(child))));
}

/**
 * @param {Node[]} siblings
 * @returns {[string, Node][]}
 */
function keyed(siblings) {
  let position = 0;
  return siblings.map((node) => {
    const key = node instanceof Element ? node.getAttribute("data-key") : null;
    return [`${node.nodeName} ${key === null ? position++ : `=${key}`}`, node];
  });
}

/**
 * @param {Node} node
 * @param {Node} wanted
 */
function patch(node, wanted) {
  if (node instanceof Text) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return node;
  }
  const [element, model] = /** @type {[HTMLElement, HTMLElement]} */ ([node, wanted]);
  for (const name of new Set([...element.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    // Whether a `details` is open is the user's choice.
    if (value === element.getAttribute(name) || name === "open") continue;
    if (value === null) element.removeAttribute(name);
    else if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value);
  }
  element.onclick = model.onclick;
  render(element, [...model.childNodes]);
  return node;
}
