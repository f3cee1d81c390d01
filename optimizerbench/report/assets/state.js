// What the reader has chosen. It is kept in the address alone, so that a link, a reload and Back
// all show what the controls say. A choice that this report does not offer reads as the default.

const report = await unpacked(byId("data").textContent);
for (const kind of report.kinds) {
  kind.of = byName(kind.optimizers);
  for (const scope of [kind.overall, ...kind.tasks]) {
    for (const view of scope.views) view.of = byName(view.rows);
    scope.of = byName(scope.cells ?? []);
  }
}

const address = () => new URLSearchParams(location.hash.slice(1));
const chosen = (key, offered) => offered.find(({ name }) => name === address().get(key)) ?? offered[0];
const currentKind = () => chosen("kind", report.kinds);
const scopes = () => [currentKind().overall, ...currentKind().tasks];
const currentScope = () => chosen("scope", scopes());
const isOverall = () => currentScope() === currentKind().overall;
const currentTasks = () => (isOverall() ? currentKind().tasks : [currentScope()]);
const viewOf = (scope) => chosen("view", scope.views);
const currentView = () => viewOf(currentScope());

// A change is a string, a list of strings, or null for the default.
function choose(changes, how = "pushState") {
  const next = address();
  for (const [key, value] of Object.entries(changes)) {
    next.delete(key);
    for (const each of [value ?? []].flat()) next.append(key, each);
  }
  history[how](null, "", `#${next}`);
  render();
}

// An optimizer that is unticked leaves an empty slot, so that the others keep their colours.
function slots() {
  const names = address().has("draw") ? address().getAll("draw") : currentKind().drawn;
  return names.map((name, index) => (currentKind().of.has(name) && names.indexOf(name) === index ? name : ""));
}

const ticked = () => slots().filter(Boolean);

function toggled(names, name) {
  if (names.includes(name)) return names.map((other) => (other === name ? "" : other));
  return names.includes("") ? names.with(names.indexOf(""), name) : [...names, name];
}

const toggle = (name) => choose({ draw: toggled(slots(), name) });

// Return a test of names. A whole name matches itself alone, unless it has a * beside it.
function filter() {
  const words = (address().get("filter") ?? "").toLowerCase().split(",").map((w) => w.trim()).filter(Boolean);
  const whole = new Set(currentKind().optimizers.map(({ name }) => name.toLowerCase()));
  const fits = (name) => (word) => (whole.has(word) ? name === word : name.includes(word.replaceAll("*", "")));
  const only = byId("only").checked && new Set(ticked());
  return (name) => (!only || only.has(name)) && (!words.length || words.some(fits(name.toLowerCase())));
}
