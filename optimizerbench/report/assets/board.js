// The leaderboard and the other tables.

function nameCell({ name }) {
  const box = el("input", { type: "checkbox", value: name, onchange: () => toggle(name) });
  return el("label", { title: name }, box, name);
}

function rankCell(row) {
  return row && el("span", { class: `place-${row.place}` }, quieted(row.text, row.rank));
}

function intervalBar({ rank, interval: [low, high] }, top) {
  const at = (value) => `${(100 * value) / (top || 1)}%`;
  return el("span", { class: "interval" },
    el("span", { class: "range", style: `left: ${at(low)}; width: ${at(high - low)}` }),
    el("span", { class: "dot", style: `left: ${at(rank)}` }));
}

// Return [kind, sentences] for each kind of flag that an optimizer has on some of `tasks`.
function flagsOf(name, tasks) {
  const kinds = new Map();
  for (const task of tasks) {
    for (const [kind, text] of Object.entries(task.of.get(name)?.flags ?? {})) {
      kinds.set(kind, [...(kinds.get(kind) ?? []), `${task.name}: ${text}`]);
    }
  }
  return [...kinds].sort();
}

function drawBoard() {
  const [kind, view, tasks, keep] = [currentKind(), currentView(), currentTasks(), filter()];
  const own = ({ name }) => view.of.get(name);
  const flags = ({ name }) => flagsOf(name, tasks);
  const rankColumn = (title, ranks) => ({
    title, descending: true,
    key: ({ name }) => ranks.of.get(name)?.rank, show: ({ name }) => rankCell(ranks.of.get(name)),
    margin: ({ name }) => ranks.of.get(name)?.margin,
  });
  const badge = ([flag, texts]) => el("abbr", { title: texts.join("\n") }, flag[0].toUpperCase());
  const bar = {
    title: "95% interval", class: "text wide", key: (o) => own(o)?.margin,
    show: (o) => own(o) && intervalBar(own(o), view.rows.length - 1),
  };
  const columns = [
    { title: "#", key: (o) => own(o)?.place },
    { title: "optimizer", class: "name", key: (o) => o.name, show: nameCell },
    rankColumn("average rank", view),
    bar,
    { title: "level with", class: "places", key: (o) => own(o)?.level },
    { title: "settings", key: (o) => o.settings },
    { title: "flags", class: "text", descending: true,
      key: (o) => flags(o).map(([flag]) => flag[0].toUpperCase()).join(""), show: (o) => flags(o).map(badge) },
    ...(isOverall() ? tasks.map((task) => rankColumn(task.name, viewOf(task))) : []),
  ];
  const saved = columns.filter((column) => column !== bar).flatMap((column) =>
    (column.margin ? [column, { title: `${column.title} margin`, key: column.margin }] : [column]));
  const rows = sorted(kind.optimizers.filter(({ name }) => keep(name)), (o) => own(o) && view.rows.indexOf(own(o)), 1);
  drawTable("board", columns, rows, { header: saved.map((c) => c.title), row: (o) => saved.map((c) => c.key(o)) });
  byId("rule").textContent = view.rule;
  byId("own").replaceChildren(...view.rows.filter(({ name }) => kind.own.includes(name)).map(({ name, place, text, level }) =>
    el("li", {}, el("strong", {}, name), `: place ${place} of ${view.rows.length}, average rank ${text}, level with ${level}`)));
  byId("board-notes").replaceChildren(...paragraphs([view.note, ...kind.notes]));
  byId("left-out").hidden = !kind.leftOut.length;
  byId("left-out").lastElementChild.replaceChildren(...paragraphs(kind.leftOut));
  const groups = view.groups.map(([start, size]) => view.rows.slice(start, start + size));
  byId("groups").replaceChildren(...groups.map((group) =>
    el("li", {}, `${group[0].place} to ${group.at(-1).place}: ${group.map((o) => o.name).join(", ")}`)));
  drawWorded("agreement", viewOf(kind.overall).agreement);
}

function drawEffects() {
  const keep = filter();
  for (const [id, table] of Object.entries(currentScope().tables)) {
    drawWorded(id, table, (row) => keep(row.keys[0]));
  }
}

function drawSettings() {
  const [keep, tasks] = [filter(), currentTasks()];
  const rows = currentKind().optimizers.filter(({ name }) => keep(name)).flatMap(({ name }) =>
    tasks.filter((task) => task.of.has(name)).map((task) => ({ ...task.of.get(name), task })));
  const amount = (title, descending) => ({ title, descending, key: (r) => r[title]?.value, show: (r) => r[title]?.text });
  drawTable("best", [
    { title: "optimizer", class: "name", key: (r) => r.name },
    { title: "task", class: "text", key: (r) => r.task.name },
    { title: "best setting", class: "text", key: (r) => r.setting },
    { title: "searches won", key: (r) => r.won, show: (r) => `${r.won} of ${currentKind().searches}` },
    amount("success", true),
    amount("evaluations"),
    { title: "engine", class: "text", key: (r) => r.engine },
    { title: "flags", class: "wrap", descending: true, key: (r) => Object.values(r.flags).join("; ") },
  ], rows);
}

function drawMatrix() {
  const [scope, view, keep, drawn] = [currentScope(), currentView(), filter(), ticked()];
  const extent = { first: 20, ticked: 0, all: Infinity }[byId("extent").value];
  const field = view.rows.map((row, index) => ({ ...row, index }));
  const first = new Set(field.filter(({ name }) => keep(name)).slice(0, extent));
  const shown = field.filter((row) => first.has(row) || drawn.includes(row.name));
  const share = (a, b) => (a === b ? null : view.wins[a.index][b.index]);
  const cell = (a) => (b) => {
    if (a === b) return el("td");
    const tint = `rgb(${share(a, b) > 50 ? "30 130 200" : "230 120 30"} / ${Math.abs(share(a, b) - 50) * 1.2}%)`;
    return el("td", { style: `background: ${tint}`, title: `${a.name} against ${b.name}` }, share(a, b));
  };
  const label = (a) => [`${a.place}. ${a.name}`, ...outcomesOf(a.name).map((mark) => report.marks[mark].sign)].join(" ");
  byId("matrix").replaceChildren(
    el("thead", {}, el("tr", {}, el("td", { class: "name" }),
      shown.map((b) => el("th", { scope: "col" }, el("span", {}, b.name))))),
    el("tbody", {}, shown.map((a) =>
      el("tr", {}, el("th", { class: "name", scope: "row" }, label(a)), shown.map(cell(a))))),
  );
  byId("matrix-title").textContent = `${scope.name}, by ${view.name}`;
  const used = Object.keys(report.marks).filter((mark) => shown.some(({ name }) => outcomesOf(name).includes(mark)));
  byId("matrix-key").replaceChildren(...used.map((mark) => keyEntry([mark, outcome(mark)])));
  offerCsv("matrix", () => [
    ["optimizer", ...shown.map((b) => b.name)],
    ...shown.map((a) => [a.name, ...shown.map((b) => share(a, b))]),
  ]);
}
