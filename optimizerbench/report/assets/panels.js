// The charts of the ticked optimizers.

function seriesOf(cells, make) {
  const present = [...picked].filter(([name]) => cells.has(name));
  const series = present.map(([name, colour]) => ({ name, colour, ...make(cells.get(name)) }));
  return series.filter(({ x }) => x.length);
}

function drawCurves() {
  const logX = byId("log-steps").checked;
  const band = (low, high) => (byId("bands").checked ? { low, high } : {});
  drawCharts(byId("curves"), currentTasks().map((task) => ({
    title: task.name,
    series: seriesOf(task.of, ({ curve: [low, y, high] }) => ({ x: task.steps, y, ...band(low, high) })),
    options: { xLabel: "evaluations", yLabel: data.words.loss, logX, logY: true, ceiling: task.ceiling },
  })));
}

function drawEarly() {
  drawCharts(byId("early"), [{
    title: currentScope().name,
    series: seriesOf(new Map(currentScope().bySteps), (y) => ({ x: currentScope().checkpoints, y })),
    options: { xLabel: "evaluations", yLabel: "average rank", logX: true, dots: true },
  }]);
}

function drawSensitivity() {
  drawCharts(byId("sensitivity"), currentTasks().map((task) => {
    const series = seriesOf(task.of, (cell) => cell.sensitivity);
    const xLabel = [...new Set(series.map((s) => s.keyword))].join(" or ");
    const options = { xLabel, yLabel: data.words.loss, logX: true, logY: true, dots: true };
    return { title: task.name, series, options: { ...options, ceiling: task.ceiling } };
  }));
}

function drawLegends() {
  const chip = ([name, colour]) =>
    el("button", { title: `Remove ${name}`, onclick: () => { toggle(name); drawPicked(); } },
      el("span", { class: "swatch", style: `background: ${colour}` }), name, " ×");
  for (const legend of document.querySelectorAll(".legend")) {
    legend.replaceChildren(...[...picked].map(chip));
  }
  for (const box of byId("board").querySelectorAll("input")) box.checked = picked.has(box.value);
  const rest = data.optimizers.map(({ name }) => name).filter((name) => !picked.has(name)).sort();
  byId("add").replaceChildren(new Option("an optimizer…"), ...rest.map((n) => new Option(n, n)));
}

function drawPlots() {
  drawCurves();
  drawEarly();
  drawSensitivity();
}

function drawPicked() {
  drawLegends();
  drawPlots();
  drawMatrix();
}
