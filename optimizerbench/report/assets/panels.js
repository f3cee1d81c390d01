// The charts of the ticked optimizers. Losses come as the texts that Python has rounded them to.

const lossOf = (text) => Number(text.replace("inf", "Infinity"));
const cellsOf = (task) => ticked().filter((name) => task.of.has(name)).map((name) => task.of.get(name));
const described = (what, names) => `${what}, for ${names.map((each) => each.name ?? each).join(", ")}`;
const meaning = (mark) => report.marks[mark]?.meaning;
const outcome = (mark) => meaning(mark) + currentScope().where;
const outcomesOf = (name) => currentScope().outcomes[name];

// Return the points of a line of losses. It breaks where it would run along an edge.
function track({ losses, marks, hidden }, fit, x, text) {
  return losses.map((loss, i) => ({
    x: x[i], y: hidden.includes(i) ? null : fit(lossOf(loss)), mark: marks[i], text: text(i),
  }));
}

function curvePanel(task) {
  const [cells, { loss }] = [cellsOf(task), currentKind().words];
  const banded = byId("bands").checked ? cells : [];
  const shown = [...cells.map((c) => c.median.losses), ...banded.flatMap((c) => [c.low, c.high])];
  const { axis, fit } = lossAxis(loss, shown.flat().map(lossOf), task.ceiling);
  const edge = (losses) => losses.map((each, i) => ({ x: task.steps[i], y: fit(lossOf(each)) }));
  const lines = cells.map(({ name, median, low, high, flags }) => {
    const points = track(median, fit, task.steps, (i) => hover(
      name, `${loss} ${median.losses[i]} after ${task.steps[i]} evaluations`, `middle half: ${low[i]} to ${high[i]}`,
      median.marks[i] === "some" ? flags.diverged ?? flags.failed : meaning(median.marks[i])));
    return [line(name, points), ...marks(name, points)];
  });
  return {
    title: task.name,
    description: described(`the median ${loss} against evaluations on ${task.name}`, cells),
    traces: [...banded.map(({ name, low, high }) => band(name, edge(low), edge(high))), ...lines.flat()],
    x: { title: "evaluations", type: byId("log-steps").checked ? "log" : "linear" },
    y: axis,
    namesMarks: true,
  };
}

const drawCurves = () => drawCharts("curves", currentTasks().map(curvePanel));

function drawEarly() {
  const [scope, view] = [currentScope(), currentView()];
  const { rule, steps, ranks, note } = scope.early[view.by];
  const [own, log] = [new Map(ranks), steps[1] !== 2 * steps[0]];  // validations are evenly spaced
  const names = ticked().filter((name) => own.has(name));
  const traces = names.flatMap((name) => {
    const points = own.get(name).map(({ rank, interval: [low, high], text }, i) => ({
      x: steps[i], y: rank, low, high, text: hover(name, `average rank ${text} after ${steps[i]} evaluations`),
    }));
    const bars = {
      array: points.map((p) => p.high - p.y), arrayminus: points.map((p) => p.y - p.low),
      width: 3, thickness: 1, color: lookOf(name).color,
    };
    const ends = outcomesOf(name).map((mark, i) => ({
      x: steps.at(-1) * (log ? 1.14 : 1.03) ** (i + 1), y: points.at(-1).y, mark, text: hover(name, outcome(mark)),
    }));
    return [line(name, points, "lines+markers", { error_y: bars }), ...marks(name, ends)];
  });
  byId("early-notes").replaceChildren(...paragraphs(note ? [note] : []));
  drawCharts("early", [{
    title: `${scope.name}, by ${rule}`,
    description: described(`the average rank by ${rule} against evaluations, ${scope.name}`, names),
    traces,
    x: { title: "evaluations", type: log ? "log" : "linear", tickvals: steps },
    y: { title: "average rank" },
    where: scope.where,
  }]);
}

function sensitivityPanel(task) {
  const { words, tunedByLoss } = currentKind();
  const cells = cellsOf(task).filter(({ sensitivity }) => sensitivity.values.length);
  const byLoss = tunedByLoss || byId("measure").value === "loss";
  const losses = cells.flatMap(({ sensitivity: s }) => [...s.losses, ...s.chosen.map((c) => c.loss)]);
  const { axis, fit } = lossAxis(words.tuningLoss, losses.map(lossOf), task.ceiling);
  const traces = cells.flatMap(({ name, setting, sensitivity: s }, order) => {
    const text = (where, share, loss, mark) => hover(
      name, where, `beats ${share}% of the other settings`, `${words.tuningLoss} ${loss}`, meaning(mark));
    const textAt = (i) => text(s.labels[i], s.shares[i], s.losses[i], s.marks[i]);
    const points = track(s, fit, s.values, textAt).map((p, i) => (byLoss ? p : { ...p, y: s.shares[i] }));
    const stars = s.chosen.map(({ value, share, loss }) => ({
      x: value, y: byLoss ? fit(lossOf(loss)) : share, mark: "chosen", text: text(setting, share, loss, "chosen"),
    }));
    const size = 20 - (11 * order) / cells.length;  // later stars are smaller, so that none is hidden
    return [line(name, points, "lines+markers"), ...marks(name, points), ...marks(name, stars, lookOf(name).color, size)];
  });
  const keywords = [...new Set(cells.map(({ sensitivity }) => sensitivity.keyword))].join(" or ");
  const y = byLoss ? axis : { title: words.tuningShare, range: [-5, 105] };
  return {
    title: task.name, description: described(`the ${y.title} against ${keywords} on ${task.name}`, cells),
    traces, x: { title: keywords, type: "log" }, y,
  };
}

function drawSensitivity() {
  byId("measure").parentElement.hidden = currentKind().tunedByLoss;
  drawCharts("sensitivity", currentTasks().map(sensitivityPanel), "Nothing to draw: tick an optimizer that was tuned.");
}

function drawLegends() {
  const chip = (name) => {
    const { color, dash } = lookOf(name);
    const style = `border-color: ${color}; border-top-style: ${{ solid: "solid", dot: "dotted" }[dash] ?? "dashed"}`;
    return el("button", { "aria-label": `Remove ${name}`, onclick: () => toggle(name) },
      el("span", { class: "swatch", style }), name, el("span", { class: "remove" }, "×"));
  };
  const drawn = ticked();
  for (const legend of document.querySelectorAll(".legend")) legend.replaceChildren(...drawn.map(chip));
  for (const box of byId("board").querySelectorAll("input")) box.checked = drawn.includes(box.value);
  const rest = [...currentKind().of.keys()].filter((name) => !drawn.includes(name)).sort();
  byId("names").replaceChildren(...rest.map((name) => el("option", { value: name })));
}
