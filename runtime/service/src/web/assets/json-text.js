// Takes JSON apart and leaves its values as text. Parsing would move keys that look like numbers to
// the front, and round long numbers.

/**
 * The members of an object or an array, in order, each as its key or index and its JSON.
 * @param {string} json Valid.
 * @returns {[string, string][]}
 */
export function members(json) {
  /** @type {[string, string][]} */
  const found = [];
  /** @type {string | undefined} */
  let key;
  let depth = 0;
  let start = 0;
  for (let at = 0; at < json.length; at++) {
    const mark = json[at];
    if (mark === '"') at = closingQuote(json, at);
    else if (mark === "{" || mark === "[") start = ++depth === 1 ? at + 1 : start;
    else if (mark === "}" || mark === "]") depth--;
    if (depth === 1 && mark === ":") {
      key = JSON.parse(json.slice(start, at));
      start = at + 1;
    } else if (depth === 1 ? mark === "," : depth === 0 && (mark === "}" || mark === "]")) {
      const value = json.slice(start, at).trim();
      if (value) found.push([key ?? String(found.length), value]);
      start = at + 1;
    }
  }
  return found;
}

/**
 * The JSON of each element of the array that an object has under `key`.
 * @param {string} json
 * @param {string} key
 */
export function elementsAt(json, key) {
  return members(new Map(members(json)).get(key) ?? "[]").map(([, element]) => element);
}

/**
 * @param {string} json
 * @param {number} opening
 */
function closingQuote(json, opening) {
  let at = opening + 1;
  while (at < json.length && json[at] !== '"') at += json[at] === "\\" ? 2 : 1;
  return at;
}
