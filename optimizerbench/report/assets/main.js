// What never changes is drawn once; each control redraws what depends on it.

const optionsOf = (named) => named.map(({ name }) => new Option(name));

function drawFixed() {
  drawTable(byId("code"), ["optimizer", "class", "library", "digest"].map((title, i) => ({
    title, class: i ? "text" : "name", key: (row) => row[i],
  })), report.code);
  byId("facts").append(...report.protocol.flatMap(([k, v]) => [el("dt", {}, k), el("dd", {}, v)]));
  byId("kind").append(...optionsOf(report.kinds));
  byId("kind").parentElement.hidden = report.kinds.length === 1;
}

function drawKind() {
  data = report.kinds[byId("kind").selectedIndex];
  const { columns, rows } = data.agreement;
  drawTable(byId("agreement"), columns.map((title, i) => ({
    title, class: i ? undefined : "name", key: (row) => row[i], show: (row) => i ? row[i]?.toFixed(2) : row[i],
  })), rows);
  for (const span of document.querySelectorAll("[data-words]")) {
    span.textContent = data.words[span.dataset.words];
  }
  byId("scope").replaceChildren(...optionsOf([data.overall, ...data.tasks]));
  byId("view").replaceChildren(...optionsOf(data.overall.views));
  picked.clear();
  data.picked.forEach(toggle);
  drawAll();
}

function drawAll() {
  drawBoard();
  drawSettings();
  drawPicked();
}

drawFixed();
drawKind();

byId("kind").onchange = drawKind;
byId("scope").onchange = drawAll;
byId("filter").oninput = () => { drawBoard(); drawSettings(); drawMatrix(); };
byId("view").onchange = drawBoard;
byId("extent").onchange = drawMatrix;
byId("log-steps").onchange = drawCurves;
byId("bands").onchange = drawCurves;
byId("add").onchange = (event) => { toggle(event.target.value); drawPicked(); };
window.onresize = drawPlots;
