// Quality against cost: every optimizer's rank, against its time and against its state.

const UNTICKED = "#8b94a5";

function pricePanel({ name: price, title }) {
  const [scope, view, drawn] = [currentScope(), currentView(), ticked()];
  const costs = new Map(scope.costs[price]);
  const points = view.rows.filter(({ name }) => costs.has(name)).map(({ name, rank, text }) => {
    const cost = costs.get(name);
    return {
      name, x: cost.value, y: rank,
      text: hover(name, `average rank ${text}`, `${title}: ${cost.text}`, ...outcomesOf(name).map(outcome)),
    };
  });
  const front = view.fronts[price].map((name) => points.find((point) => point.name === name));
  const dots = (name, own, color, size, more) => [
    trace(name, own.filter((p) => !outcomesOf(p.name).length), { mode: "markers", marker: { color, size }, ...more }),
    ...marks(name, own.flatMap((p) => outcomesOf(p.name).map((mark) => ({ ...p, mark }))), color, size + 2),
  ];
  const xs = points.map(({ x }) => x);
  const named = points.filter(({ name }) => drawn.includes(name));
  const traces = [
    trace("unbeaten", front, { mode: "lines", hoverinfo: "skip", line: { color: UNTICKED, dash: "dot", width: 1, shape: "hv" } }),
    ...dots("others", points.filter((point) => !named.includes(point)), UNTICKED, 5),
    ...named.flatMap((point) => [
      ...dots(point.name, [point], lookOf(point.name).color, 10),
      trace(point.name, [point], { mode: "text", hoverinfo: "skip", text: plain(point.name), textposition: "top center", cliponaxis: false }),
    ]),
  ];
  return {
    title: `${scope.name}, by ${view.name}: ${price}`,
    description: `the average rank by ${view.name} against ${title}, ${scope.name}`,
    traces: points.length ? traces : [],
    x: { title, ...(price === "time" && logAxis(Math.log10(Math.max(...xs) / Math.min(...xs)))) },
    y: { title: "average rank" },
    where: scope.where,
  };
}

function drawPrices() {
  const panels = report.prices.map(pricePanel);
  byId("prices").querySelector(".drawn").hidden = !panels[0].traces.length;
  drawCharts("prices", panels[0].traces.length ? panels : []);
}
