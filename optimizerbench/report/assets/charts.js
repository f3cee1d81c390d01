// Charts, through Plotly. A panel has a title, a description, traces, and the axes x and y.

const GRID = "rgba(128, 138, 155, 0.25)";
const ON_PAPER = { ink: "#1c2330", ground: "#ffffff" };
const DASHES = ["solid", "dash", "dot", "dashdot"];
const SYMBOLS = {
  diverged: "x", some: "x-thin-open", high: "triangle-up", zero: "triangle-down-open", chosen: "star",
};

// Plotly reads tags and mathematics in its labels, so every text that it is given passes through this.
const plain = (text) => text.replace(/[&<>$]/g, (character) => `&#${character.charCodeAt(0)};`);
const hover = (...lines) => lines.filter(Boolean).map(plain).join("<br>");

function lookOf(name) {
  const [slot, { colours }] = [slots().indexOf(name), report];
  return { color: colours[slot % colours.length], dash: DASHES[Math.floor(slot / colours.length) % DASHES.length] };
}

// Points are { x, y, text }.
function trace(name, points, more) {
  return {
    type: "scatter", name: plain(name), showlegend: false, hoverinfo: "text",
    x: points.map((p) => p.x), y: points.map((p) => p.y), hovertext: points.map((p) => p.text), ...more,
  };
}

function line(name, points, mode = "lines", more = {}) {
  const look = lookOf(name);
  return trace(name, points, { mode, showlegend: true, line: look, marker: { color: look.color, size: 5 }, ...more });
}

function band(name, low, high) {
  const fill = { fill: "toself", fillcolor: lookOf(name).color, opacity: 0.14 };
  return trace(name, [...high, ...low.toReversed()], { mode: "none", hoverinfo: "skip", ...fill });
}

// Return a trace for each kind of mark among the points.
function marks(name, points, color = lookOf(name).color, size = 10) {
  return [...Map.groupBy(points.filter((point) => point.mark), (point) => point.mark)].map(([mark, own]) =>
    trace(name, own, {
      mode: "markers", meta: { mark, name }, cliponaxis: false,
      marker: { symbol: SYMBOLS[mark], color, size, line: { color, width: SYMBOLS[mark].endsWith("open") ? 1.8 : 0 } },
    }));
}

// Plotly's own ticks crowd each other on an axis of a decade or two.
const logAxis = (decades) => ({ type: "log", dtick: decades > 1.1 && decades < 2.6 ? "D2" : undefined });

// Return an axis for the losses, and `fit`, which puts those that it cannot hold on its edges.
function lossAxis(title, losses, ceiling) {
  const values = losses.filter(Number.isFinite).map((loss) => Math.min(loss, ceiling ?? Infinity));
  const extreme = (pick, among) => among.reduce((a, b) => pick(a, b), among[0] ?? 1);
  const [least, most] = [extreme(Math.min, values), extreme(Math.max, values)];
  const log = least >= 0 && least < most / report.leastLogSpan;
  const [low, high] = log ? [extreme(Math.min, values.filter(Boolean)), most].map(Math.log10) : [least, most];
  const pad = 0.06 * (high - low) || 0.5;
  const range = [low - pad, high + pad];
  const [foot, top] = log ? range.map((power) => 10 ** power) : range;
  const fit = (loss) => (loss > (ceiling ?? Number.MAX_VALUE) ? top : Math.max(loss, foot));
  return { axis: { title, range, ...(log && logAxis(high - low)) }, fit };
}

function layoutOf({ x, y }, { ink, ground }) {
  const axis = ({ title, ...more }) => ({
    title: { text: plain(title), standoff: 6 }, gridcolor: GRID, zeroline: false, automargin: true,
    exponentformat: "e", minorloglabels: "complete", ...more,
  });
  return structuredClone({
    xaxis: axis(x), yaxis: axis(y), showlegend: false, hovermode: "closest",
    margin: { l: 50, r: 14, t: 12, b: 40 }, paper_bgcolor: ground, plot_bgcolor: ground,
    font: { color: ink, size: 12, family: "system-ui, sans-serif" },
    hoverlabel: { bgcolor: ground, font: { color: ink }, align: "left" },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",  // a finger scrolls the page
  });
}

// Return [mark, words] for each mark in a panel. Marks can hide each other, so a panel may name whose they are.
function keyOf({ traces, namesMarks, where = "" }) {
  return Object.entries(report.marks).flatMap(([mark, { meaning }]) => {
    const names = traces.filter(({ meta }) => meta?.mark === mark).map(({ meta }) => meta.name);
    return names.length ? [[mark, namesMarks ? `${meaning}: ${names.join(", ")}` : meaning + where]] : [];
  });
}

const keyEntry = ([mark, words]) => el("span", {}, `${report.marks[mark].sign} ${words}`);

// A saved chart stands alone: it is dark on white, and has its own title and legend.
function saveChart(section, panel, format) {
  const key = keyOf(panel).map(([mark, words]) => ({
    ...marks(words, [{ x: null, y: null, mark }], ON_PAPER.ink)[0], showlegend: true,
  }));
  const layout = layoutOf(panel, ON_PAPER);
  Object.assign(layout, { showlegend: true, legend: { orientation: "h", y: -0.16 }, title: { text: plain(panel.title) } });
  layout.margin.t = 48;
  const filename = fileName(report.name, section, panel.title);
  const size = { width: 760, height: 520, scale: format === "png" ? 2 : 1 };
  Plotly.downloadImage({ data: structuredClone([...panel.traces, ...key]), layout }, { format, filename, ...size });
}

function drawCharts(section, panels, absent = "Nothing to draw: tick an optimizer.") {
  const holder = byId(section).querySelector(".charts");
  const { color: ink, backgroundColor: ground } = getComputedStyle(document.body);
  const figures = panels.map((panel) => {
    const save = (format) => saveButton(format.toUpperCase(), panel.description, () => saveChart(section, panel, format));
    if (!panel.traces.length) return el("figure", {}, el("figcaption", {}, panel.title), el("p", {}, absent));
    return el("figure", {},
      el("figcaption", {}, el("span", {}, panel.title), el("span", { class: "saves" }, save("svg"), save("png"))),
      el("div", { class: "chart", role: "img", "aria-label": panel.description }),
      el("div", { class: "key" }, keyOf(panel).map(keyEntry)));
  });
  holder.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
  holder.replaceChildren(...figures);
  panels.forEach((panel, i) => panel.traces.length && Plotly.newPlot(
    figures[i].querySelector(".chart"), structuredClone(panel.traces), layoutOf(panel, { ink, ground }),
    { displayModeBar: false, responsive: true }));
  for (const drawing of holder.querySelectorAll(".chart > *")) drawing.ariaHidden = "true";  // its name speaks for it
}
