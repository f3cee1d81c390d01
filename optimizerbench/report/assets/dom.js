// Elements and files. Strings become text nodes, never markup.

const byId = (id) => document.getElementById(id);
const byName = (rows) => new Map(rows.map((row) => [row.name, row]));
const paragraphs = (texts) => texts.map((text) => el("p", {}, text));

function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node[key] = value;
    else if (value !== undefined && value !== false) node.setAttribute(key, value);
  }
  node.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return node;
}

const fileName = (...parts) => parts.join("-").replace(/[^\p{L}\p{N}]+/gu, "-");

function saveButton(format, what, onclick) {
  return el("button", { class: "save", "aria-label": `Save ${what} as ${format}`, onclick }, format);
}

async function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
