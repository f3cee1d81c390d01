// Quality against cost: every optimizer's rank, against its time and against its state.

const UNTICKED = "#8b94a5";

// Return the axis of one kind of cost, and where a cost lies on it.
function priceAxis({ name, title }, costs) {
  if (name === "time") return [{ title, ...logAxis(Math.log10(Math.max(...costs) / Math.min(...costs))) }, (cost) => cost];
  const { linearWidth, ticks } = report.stateAxis;
  const at = (cost) => Math.asinh(cost / linearWidth);
  return [{ title, tickvals: ticks.map(at), ticktext: ticks.map(String), tickangle: 0 }, at];
}

function pricePanel(price) {
  const [scope, view, drawn] = [currentScope(), currentView(), ticked()];
  const costs = new Map(scope.costs[price.name]);
  const [axis, at] = priceAxis(price, [...costs.values()].map(({ value }) => value));
  const points = view.rows.filter(({ name }) => costs.has(name)).map(({ name, rank, text }) => ({
    name, x: at(costs.get(name).value), y: rank, mark: outcomesOf(name)[0],
    text: hover(name, `average rank ${text}`, `${price.title}: ${costs.get(name).text}`, ...outcomesOf(name).map(outcome)),
  }));
  const front = view.fronts[price.name].map((name) => points.find((point) => point.name === name));
  const others = points.filter(({ name }) => !drawn.includes(name));
  const faint = [
    trace("others", others.filter(({ mark }) => !mark), { mode: "markers", marker: { color: UNTICKED, size: 5 } }),
    ...marks("others", others, UNTICKED, 7),
  ];
  const bold = (point) => {
    const { color } = lookOf(point.name);
    const marker = { color, size: 12, symbol: SYMBOLS[point.mark] ?? "circle", line: { color, width: point.mark ? 2 : 0 } };
    const text = currentKind().own.includes(point.name) ? plain(point.name) : "";
    const meta = point.mark && { mark: point.mark, name: point.name };
    return trace(point.name, [point], {
      mode: "markers+text", marker, meta, text, textposition: "top center", showlegend: true, cliponaxis: false,
    });
  };
  return {
    title: `${scope.name}, by ${view.name}: ${price.name}`,
    description: `the average rank by ${view.name} against ${price.title}, ${scope.name}`,
    traces: [
      trace("unbeaten", front, { mode: "lines", hoverinfo: "skip", line: { color: UNTICKED, dash: "dot", width: 1, shape: "hv" } }),
      ...faint.map((each) => ({ ...each, opacity: 0.55 })),
      ...points.filter(({ name }) => drawn.includes(name)).map(bold),
    ],
    x: axis,
    y: { title: "average rank" },
    where: scope.where,
  };
}

function drawPrices() {
  const isMeasured = currentView().fronts.time.length > 0;
  byId("prices").querySelector(".drawn").hidden = !isMeasured;
  drawCharts("prices", isMeasured ? report.prices.map(pricePanel) : []);
}
