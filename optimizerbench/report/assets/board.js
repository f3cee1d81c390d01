// What the reader has chosen, and the tables that follow from it.

const picked = new Map();  // name to colour, which stays while others come and go
for (const scope of report.kinds.flatMap((kind) => [kind.overall, ...kind.tasks])) {
  for (const view of scope.views) view.of = byName(view.rows);
  scope.of = byName(scope.cells ?? []);
}

const currentScope = () => [data.overall, ...data.tasks][byId("scope").selectedIndex];
const currentTasks = () => (currentScope() === data.overall ? data.tasks : [currentScope()]);
const viewOf = (scope) => scope.views[byId("view").selectedIndex];

function matches(name) {
  const words = byId("filter").value.toLowerCase().split(",").map((w) => w.trim()).filter(Boolean);
  return !words.length || words.some((word) => name.toLowerCase().includes(word));
}

function toggle(name) {
  if (picked.delete(name)) return;
  const used = [...picked.values()];
  const free = report.colours.find((colour) => !used.includes(colour));
  picked.set(name, free ?? `hsl(${(picked.size * 137) % 360} 60% 40%)`);
}

function nameCell({ name }) {
  const onchange = () => { toggle(name); drawPicked(); };
  const box = el("input", { type: "checkbox", value: name, checked: picked.has(name), onchange });
  return el("label", { title: name }, box, name);
}

function rankCell(row) {
  const margin = row?.margin === null ? null : el("small", {}, ` ±${row?.margin.toFixed(1)}`);
  return row && [el("span", { class: `place-${row.place}` }, row.rank.toFixed(2)), margin];
}

function intervalBar(row, top) {
  const at = (rank) => 4 + (132 * Math.min(top, Math.max(0, rank))) / (top || 1);
  const [from, to] = [at(row.rank - row.margin), at(row.rank + row.margin)];
  return svg("svg", { class: "interval", width: 140, height: 12 },
    svg("line", { x1: 4, x2: 136, y1: 6, y2: 6 }),
    svg("rect", { x: from, width: to - from, y: 2, height: 8 }),
    svg("circle", { cx: at(row.rank), cy: 6, r: 3 }));
}

function flagsOf(name) {
  const kinds = new Map();
  for (const task of currentTasks()) {
    for (const [kind, text] of Object.entries(task.of.get(name)?.flags ?? {})) {
      kinds.set(kind, [...(kinds.get(kind) ?? []), `${task.name}: ${text}`]);
    }
  }
  return [...kinds].sort();
}

function drawBoard() {
  const view = viewOf(currentScope());
  const own = ({ name }) => view.of.get(name);
  const rankColumn = (title, ranks) => ({
    title, descending: true,
    key: ({ name }) => ranks.of.get(name)?.rank, show: ({ name }) => rankCell(ranks.of.get(name)),
  });
  const badge = ([kind, texts]) => el("abbr", { title: texts.join("\n") }, kind[0].toUpperCase());
  const others = currentScope() === data.overall ? data.tasks : [];
  const columns = [
    { title: "#", key: (o) => own(o)?.place },
    { title: "optimizer", class: "name", key: (o) => o.name, show: nameCell },
    rankColumn("average rank", view),
    { title: "95% interval", class: "text wide", key: (o) => own(o)?.margin,
      show: (o) => own(o) && intervalBar(own(o), view.rows.length - 1) },
    { title: "level with", key: (o) => own(o) && parseInt(own(o).level), show: (o) => own(o)?.level },
    { title: "settings", key: (o) => o.settings },
    { title: "flags", class: "text", descending: true,
      key: (o) => flagsOf(o.name).length, show: (o) => flagsOf(o.name).map(badge) },
    ...others.map((task) => rankColumn(task.name, viewOf(task))),
  ];
  const rows = data.optimizers.filter((optimizer) => matches(optimizer.name));
  drawTable(byId("board"), columns, sorted(rows, (o) => own(o) && view.rows.indexOf(own(o)), 1));
  const notes = [view.note, ...data.notes];
  byId("board-notes").replaceChildren(...notes.map((note) => el("p", {}, note)));
  const groups = view.groups.map(([start, size]) => view.rows.slice(start, start + size));
  byId("groups").replaceChildren(...groups.map((group) =>
    el("li", {}, `${group[0].place} to ${group.at(-1).place}: ${group.map((o) => o.name).join(", ")}`)));
}

function drawSettings() {
  const rows = data.optimizers.filter(({ name }) => matches(name)).flatMap(({ name }) =>
    currentTasks().filter((task) => task.of.has(name)).map((task) => ({ ...task.of.get(name), task })));
  const median = (title, key) => ({ title, key, show: (r) => key(r)?.toPrecision(4) });
  drawTable(byId("best"), [
    { title: "optimizer", class: "name", key: (r) => r.name },
    { title: "task", class: "text", key: (r) => r.task.name },
    { title: "best setting", class: "text", key: (r) => r.setting },
    { title: "searches won", key: (r) => r.won, show: (r) => `${r.won} of ${report.searches}` },
    median(`final ${data.words.loss}`, (r) => r.final),
    ...(rows.some((r) => r.metric !== null) ? [median("metric", (r) => r.metric)] : []),
    { title: "success", descending: true,
      key: (r) => r.success[0], show: (r) => `${Math.round(100 * r.success[0])}%` },
    { title: "evaluations", key: (r) => r.success[1] && Math.round(r.success[1]) },
    { title: "engine", class: "text", key: (r) => r.engine },
    { title: "flags", class: "wrap", descending: true, key: (r) => Object.values(r.flags).join("; ") },
  ], rows);
}

function drawMatrix() {
  const scope = currentScope();
  const extent = Number(byId("extent").value);
  const field = scope.views[0].rows.map((row, index) => ({ ...row, index }));
  const first = new Set(field.filter(({ name }) => matches(name)).slice(0, extent));
  const shown = field.filter((row) => first.has(row) || picked.has(row.name));
  const cell = (a) => (b) => {
    if (a === b) return el("td");
    const share = scope.wins[a.index][b.index];
    const tint = `rgb(${share > 50 ? "30 130 200" : "230 120 30"} / ${Math.abs(share - 50) * 1.2}%)`;
    return el("td", { style: `background: ${tint}`, title: `${a.name} against ${b.name}` }, share);
  };
  byId("matrix").replaceChildren(
    el("thead", {}, el("tr", {}, el("th", { class: "name" }),
      shown.map((b) => el("th", {}, el("span", {}, b.name))))),
    el("tbody", {}, shown.map((a) =>
      el("tr", {}, el("td", { class: "name" }, `${a.place}. ${a.name}`), shown.map(cell(a))))),
  );
}
