// Tables that sort and save.
//
// A column has a title and key(row). It may have show(row), a class, and `descending` if its
// highest key comes first. `saved` is { header, row(row) } where a file holds more than the keys.

function drawTable(id, columns, rows, saved) {
  const [title, order] = address().getAll(`sort-${id}`);
  const active = columns.find((column) => column.title === title);
  const sign = order === "down" ? -1 : 1;
  const heading = (column) => {
    const down = column === active ? sign > 0 : column.descending;
    const onclick = () => {
      choose({ [`sort-${id}`]: [column.title, down ? "down" : "up"] });
      byId(id).querySelector("[aria-sort] button").focus({ preventScroll: true });
    };
    const direction = column === active && (sign > 0 ? "ascending" : "descending");
    return el("th", { class: column.class, scope: "col", "aria-sort": direction },
      el("button", { onclick }, column.title));
  };
  const cell = (row) => (column) =>
    el("td", { class: column.class }, (column.show ?? column.key)(row) ?? "–");
  const named = columns.find((column) => column.title === "optimizer");
  const own = new Set(currentKind().own);
  const body = (row) => el("tr", { class: own.has(named?.key(row)) && "own" }, columns.map(cell(row)));
  const shown = active ? sorted(rows, active.key, sign) : rows;
  const empty = el("tr", {}, el("td", { class: "text", colspan: columns.length }, "Nothing matches."));
  byId(id).replaceChildren(
    el("thead", {}, el("tr", {}, columns.map(heading))),
    el("tbody", {}, rows.length ? shown.map(body) : empty),
  );
  saved ??= { header: columns.map((c) => c.title), row: (row) => columns.map((c) => c.key(row)) };
  offerCsv(id, () => [saved.header, ...shown.map(saved.row)]);
}

// Rows without a value come last in either direction.
function sorted(rows, key, sign) {
  const absent = (row) => (key(row) ?? null) === null;
  const compare = (a, b) => (typeof a === "number" && typeof b === "number"
    ? a - b : String(a).localeCompare(b, "en", { numeric: true }));
  const present = rows.filter((row) => !absent(row));
  return [...present.sort((a, b) => sign * compare(key(a), key(b))), ...rows.filter(absent)];
}

// Set a figure's uncertainty in smaller type.
function quieted(text, key) {
  if (typeof key !== "number") return text;
  const [figure, uncertainty] = text.split(/(?= [±(])/);
  return [el("span", {}, figure), uncertainty && el("small", {}, uncertainty)];
}

// Draw a table of `rank`, as Python has worded it. Its rows are those that `keep` accepts.
function drawWorded(id, table, keep = () => true) {
  const columns = table.header.map((title, i) => ({
    title,
    class: i ? undefined : "name",
    key: (row) => row.keys[i],
    show: (row) => quieted(row.texts[i], row.keys[i]),
  }));
  drawTable(id, columns, table.rows.filter(keep), { header: table.saved, row: (row) => row.saved });
  byId(id).parentElement.hidden = byId(id).parentElement.nextElementSibling.hidden = !columns.length;
  byId(`${id}-title`).textContent = table.title;
  byId(`${id}-notes`).replaceChildren(...paragraphs(table.notes));
}

function offerCsv(id, rows) {
  const save = () => {
    const text = rows().map((row) => `${row.map(csvField).join(",")}\n`).join("");
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    el("a", { href, download: `${fileName(report.name, id)}.csv` }).click();
  };
  const frame = byId(id).parentElement;
  if (frame.nextElementSibling?.matches(".saves")) frame.nextElementSibling.remove();
  frame.after(el("div", { class: "saves" }, "Save", saveButton("CSV", byId(id).ariaLabel, save)));
}

// A leading ' keeps a spreadsheet from running text as a formula.
function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${(/^\s*[=+\-@]/.test(value) ? `'${value}` : value).replaceAll('"', '""')}"`;
}
