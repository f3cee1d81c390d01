// The controls write to the address, and `render` makes the page show what the address says.

const dark = matchMedia("(prefers-color-scheme: dark)");
const controls = [...document.querySelectorAll("[data-choice]")];
const optionsOf = (named) => named.map(({ name }) => new Option(name, name));
const values = (...keys) => keys.map((key) => address().getAll(key));
const ranking = () => values("kind", "scope", "view");
const rows = () => [values("kind", "scope", "filter", "only"), byId("only").checked && slots()];
const charts = () => [values("kind", "scope", "draw", "theme"), dark.matches];

// Each part of the page, with all that it depends on. It is drawn again when that changes.
const parts = new Map([
  [drawWords, () => values("kind")],
  [drawBoard, () => [ranking(), rows(), values("sort-board", "sort-agreement")]],
  [drawEffects, () => [rows(), values("sort-losses", "sort-speedup", "sort-cost")]],
  [drawSettings, () => [rows(), values("sort-best")]],
  [drawMatrix, () => [ranking(), rows(), values("draw", "extent")]],
  [drawCurves, () => [charts(), values("bands", "log-steps")]],
  [drawEarly, () => [charts(), ranking()]],
  [drawSensitivity, () => [charts(), values("measure")]],
  [drawPrices, () => [charts(), ranking()]],
  [drawCode, () => values("kind", "sort-code")],
]);
const lastDrawn = new Map();

function drawWords() {
  byId("scope").replaceChildren(...optionsOf(scopes()));
  byId("view").replaceChildren(...optionsOf(currentKind().overall.views));
  for (const span of document.querySelectorAll("[data-words]")) {
    span.textContent = currentKind().words[span.dataset.words];
  }
  byId("facts").replaceChildren(...currentKind().protocol.flatMap(([k, v]) => [el("dt", {}, k), el("dd", {}, v)]));
  setControls();
}

function drawCode() {
  drawTable("code", ["optimizer", "class", "library", "digest"].map((title, i) => ({
    title, class: i ? "text" : "name", key: (row) => row[i],
  })), currentKind().code);
}

function setControls() {
  for (const control of controls) {
    const value = address().get(control.id);
    if (control.type === "checkbox") control.checked = value ? value === "true" : control.defaultChecked;
    else if (control.options) control.selectedIndex = Math.max(0, [...control.options].findIndex((o) => o.value === value));
    else control.value = value ?? "";
  }
  document.documentElement.dataset.theme = byId("theme").value;
  byId("isolate").hidden = !byId("filter").value;
}

function render() {
  setControls();
  for (const [draw, inputs] of parts) {
    const now = JSON.stringify(inputs());
    if (lastDrawn.get(draw) !== now) draw();
    lastDrawn.set(draw, now);
  }
  drawLegends();
}

// Only whole names are added, and only once they have been entered.
function add(event) {
  event.preventDefault();
  const [input, known] = [byId("add"), currentKind().of];
  const names = known.has(input.value) ? [input.value] : input.value.split(",").map((n) => n.trim()).filter(Boolean);
  const unknown = names.find((name) => !known.has(name));
  if (unknown) {
    input.setCustomValidity(`There is no optimizer named ${unknown}.`);
    input.reportValidity();
    return;
  }
  input.value = "";
  choose({ draw: names.reduce((drawn, name) => (drawn.includes(name) ? drawn : toggled(drawn, name)), slots()) });
}

const scrollToSection = () => byId(address().get("at"))?.scrollIntoView();

byId("kind").append(...optionsOf(report.kinds));
byId("kind").parentElement.hidden = report.kinds.length === 1;

for (const control of controls) {
  control.onchange = () => choose({ [control.id]: control.type === "checkbox" ? String(control.checked) : control.value });
}
byId("kind").onchange = ({ target }) => choose({ kind: target.value, scope: null, view: null, draw: null });
byId("filter").onchange = null;
byId("filter").oninput = ({ target }) =>  // Back undoes the whole of what was typed
  choose({ filter: target.value || null }, target.value && address().has("filter") ? "replaceState" : "pushState");
byId("isolate").onclick = () => choose({ draw: [...[...currentKind().of.keys()].filter(filter()), ""] });
byId("clear").onclick = () => choose({ draw: "" });
byId("add").form.onsubmit = add;
byId("add").oninput = ({ target }) => target.setCustomValidity("");
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => {
    event.preventDefault();
    choose({ at: link.hash.slice("#at=".length) });
    scrollToSection();
  };
}
window.onpopstate = dark.onchange = render;

render();
if (performance.getEntriesByType("navigation")[0].type === "navigate") scrollToSection();
document.querySelector("main").ariaBusy = "false";
