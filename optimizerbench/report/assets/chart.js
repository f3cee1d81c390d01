// Line charts in SVG. A series has name, colour, x and y, and may have low and high. Null is +inf.

const MARGIN = { left: 54, right: 16, top: 8, bottom: 38 };

// The scale is logarithmic if that is asked for and no value is negative. Zeros lie at its foot.
function scale(values, logarithmic, from, to) {
  const log = logarithmic && values.every((v) => v >= 0) && values.some((v) => v > 0);
  const warp = log ? Math.log10 : (v) => v;
  const warped = values.map(warp).filter(Number.isFinite);
  let [low, high] = warped.length ? [Math.min(...warped), Math.max(...warped)] : [0, 1];
  const pad = (high - low) * 0.03 || 0.5;
  [low, high] = [low - pad, high + pad];
  const position = (v) => {
    const share = v === null ? 1 : (warp(v) - low) / (high - low);
    return (from + (to - from) * Math.min(1, Math.max(0, share))).toFixed(1);
  };
  return { position, ticks: log ? logTicks(low, high) : linearTicks(low, high) };
}

function linearTicks(low, high, least = 0) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = Math.max(least, [1, 2, 5, 10].find((m) => (high - low) / (m * unit) <= 6) * unit);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function logTicks(low, high) {
  if (high - low >= 2.5) return linearTicks(low, high, 1).map((power) => 10 ** power);
  if (high - low < 1) return linearTicks(10 ** low, 10 ** high);
  const ticks = [0, 1, 2, 3].flatMap((i) => [1, 2, 5].map((m) => m * 10 ** (Math.floor(low) + i)));
  return ticks.filter((tick) => tick >= 10 ** low && tick <= 10 ** high);
}

function tickLabel(value) {
  const short = Number(value.toPrecision(6));
  const plain = short === 0 || (Math.abs(short) >= 0.01 && Math.abs(short) < 1e4);
  return plain ? String(short) : short.toExponential().replace("+", "");
}

const points = (series, part, x, y) => series[part].map((v, i) => `${x(series.x[i])},${y(v)}`);

function drawBand(series, x, y) {
  const outline = [...points(series, "high", x, y), ...points(series, "low", x, y).reverse()];
  return svg("polygon", { class: "band", points: outline.join(" "), fill: series.colour });
}

function drawLine(series, x, y, dots) {
  const line = points(series, "y", x, y).join(" ");
  const dot = (v, i) => svg("circle", { cx: x(series.x[i]), cy: y(v), r: 2.5, fill: series.colour });
  return svg("g", {},
    svg("title", {}, series.name),
    svg("polyline", { class: "series", points: line, stroke: series.colour }),
    dots || series.x.length === 1 ? series.y.map(dot) : []);
}

// It is drawn at its size on the screen, so that labels are as large on a phone as on a desktop.
function chart(width, series, { xLabel, yLabel, logX, logY, ceiling, dots }) {
  const height = Math.round(Math.min(380, Math.max(240, width * 0.62)));
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const values = series.flatMap((s) => [...s.y, ...(s.low ?? []), ...(s.high ?? [])]);
  const capped = values.filter((v) => v !== null).map((v) => Math.min(v, ceiling || Infinity));
  const x = scale(series.flatMap((s) => s.x), logX, MARGIN.left, right);
  const y = scale(capped, logY, bottom, MARGIN.top);
  const text = (attributes, label) => svg("text", { "text-anchor": "middle", ...attributes }, label);
  const rule = (x1, x2, y1, y2) => svg("line", { class: "grid", x1, x2, y1, y2 });
  return svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img" },
    x.ticks.flatMap((tick) => [
      rule(x.position(tick), x.position(tick), MARGIN.top, bottom),
      text({ x: x.position(tick), y: bottom + 15 }, tickLabel(tick))]),
    y.ticks.flatMap((tick) => [
      rule(MARGIN.left, right, y.position(tick), y.position(tick)),
      text({ x: MARGIN.left - 4, y: y.position(tick), dy: 4, "text-anchor": "end" }, tickLabel(tick))]),
    text({ x: (MARGIN.left + right) / 2, y: height - 5 }, xLabel),
    text({ transform: `translate(10 ${bottom / 2}) rotate(-90)` }, yLabel),
    series.filter((s) => s.low).map((s) => drawBand(s, x.position, y.position)),
    series.map((s) => drawLine(s, x.position, y.position, dots)));
}

// `panels` is a list of { title, series, options }.
function drawCharts(section, panels) {
  const figures = panels.map((panel) => el("figure", {}, el("figcaption", {}, panel.title)));
  section.querySelector(".charts").replaceChildren(...figures);
  const widths = figures.map((figure) => figure.clientWidth);
  panels.forEach(({ series, options }, i) => figures[i].append(
    series.length ? chart(widths[i], series, options) : el("p", {}, "Nothing to draw: tick an optimizer.")));
}
