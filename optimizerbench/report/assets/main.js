// What never changes is drawn once; each control redraws what depends on it.

function drawFixed() {
  const { columns, rows } = data.agreement;
  drawTable(byId("agreement"), columns.map((title, i) => ({
    title, class: i ? undefined : "name", key: (row) => row[i], show: (row) => i ? row[i]?.toFixed(2) : row[i],
  })), rows);
  drawTable(byId("code"), ["optimizer", "class", "library", "digest"].map((title, i) => ({
    title, class: i ? "text" : "name", key: (row) => row[i],
  })), data.code);
  byId("target").append(data.target);
  byId("facts").append(...data.protocol.flatMap(([k, v]) => [el("dt", {}, k), el("dd", {}, v)]));
  byId("scope").append(...[data.overall, ...data.tasks].map(({ name }) => new Option(name)));
  byId("view").append(...data.overall.views.map(({ name }) => new Option(name)));
}

function drawAll() {
  drawBoard();
  drawSettings();
  drawPicked();
}

data.picked.forEach(toggle);
drawFixed();
drawAll();

byId("scope").onchange = drawAll;
byId("filter").oninput = () => { drawBoard(); drawSettings(); drawMatrix(); };
byId("view").onchange = drawBoard;
byId("extent").onchange = drawMatrix;
byId("log-steps").onchange = drawCurves;
byId("bands").onchange = drawCurves;
byId("add").onchange = (event) => { toggle(event.target.value); drawPicked(); };
window.onresize = drawPlots;
