// Elements and sortable tables. Strings become text nodes, never markup.

const report = JSON.parse(document.getElementById("data").textContent);
let data = report.kinds[0];  // functions or training tasks, which are never ranked together
const byId = (id) => document.getElementById(id);
const byName = (rows) => new Map(rows.map((row) => [row.name, row]));

function filled(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node[key] = value;
    else if (value !== undefined && value !== false) node.setAttribute(key, value);
  }
  node.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return node;
}

const el = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const sorting = new Map();

// A column has a title and key(row), and may have show(row), a class, and `descending` first.
function drawTable(table, columns, rows) {
  const sort = sorting.get(table);
  const active = columns.find((column) => column.title === sort?.title);
  const heading = (column) => {
    const onclick = () => {
      const sign = column === active ? -sort.sign : column.descending ? -1 : 1;
      sorting.set(table, { title: column.title, sign });
      drawTable(table, columns, rows);
      table.querySelector("[aria-sort] button").focus({ preventScroll: true });
    };
    const order = column === active && (sort.sign > 0 ? "ascending" : "descending");
    return el("th", { class: column.class, "aria-sort": order },
      el("button", { onclick }, column.title));
  };
  const cell = (row) => (column) =>
    el("td", { class: column.class }, (column.show ?? column.key)(row) ?? "–");
  const shown = active ? sorted(rows, active.key, sort.sign) : rows;
  const empty = el("tr", {}, el("td", { class: "text", colspan: columns.length }, "Nothing matches."));
  table.replaceChildren(
    el("thead", {}, el("tr", {}, columns.map(heading))),
    el("tbody", {}, rows.length ? shown.map((row) => el("tr", {}, columns.map(cell(row)))) : empty),
  );
}

// Rows without a value come last in either direction.
function sorted(rows, key, sign) {
  const absent = (row) => (key(row) ?? null) === null;
  const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b) : a - b);
  const present = rows.filter((row) => !absent(row));
  return [...present.sort((a, b) => sign * compare(key(a), key(b))), ...rows.filter(absent)];
}
