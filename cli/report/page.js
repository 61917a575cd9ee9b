"use strict";
const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("report").textContent);
const { steps, kernels, timing } = report;
const launches = steps.filter((step) => step.kind === "kernel");
const ROW = 52, LANE = 9, MAX_GUTTER = 220, INDENT = 18, MAX_LETTERS = 62;

// Strings become text nodes, so no name from the model is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}
const code = (text) => element("code", {}, text);
const faint = (text) => element("span", { className: "faint" }, text);
const plural = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const digits = (x) => String(Number(x.toPrecision(3)));
const duration = (ns) => (ns < 1e6 ? `${digits(ns / 1e3)} µs` : `${digits(ns / 1e6)} ms`);
const unbroken = (text) => element("span", { className: "unbroken" }, text);
const joined = (parts, between) => parts.filter(Boolean).flatMap((part, n) => (n ? [between, part] : [part]));
const spread = (x) => [
  `the middle half of ${plural(timing.runs, "run")} took `, joined(x.quartiles.map(duration).map(unbroken), " to "),
];
const shape = (dims) => `[${dims.join(", ")}]`;

function table(headings, rows) {
  const line = (tag) => (cells) => element("tr", {}, cells.map((x) => element(tag, {}, x)));
  return element("table", {}, line("th")(headings), rows.map(line("td")));
}

// A line that wraps goes on further in than it started.
function listing(text) {
  return element("pre", {}, text.split("\n").map((line) => {
    const node = element("span", {}, `${line}\n`);
    node.style.setProperty("--hang", `${line.length - line.trimStart().length + 4}ch`);
    return node;
  }));
}

// The address holds all that is shown, so that it can be reloaded, sent, and gone back to.

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
function go(changes, replace = false, state = null) {
  const entries = Object.entries({ ...address(), ...changes }).filter(([, x]) => x !== undefined);
  history[replace ? "replaceState" : "pushState"](state, "", `#${new URLSearchParams(entries)}`);
  show();
}
const choose = (n, replace) => go({ group: n, kernel: undefined, layer: undefined }, replace);

function tabs(key, titles, chosen) {
  return Object.entries(titles).map(([value, title]) => {
    const onclick = () => {
      go(key === "view" ? { view: value, wide: undefined } : { [key]: value });
      byId(`${key}s`).scrollIntoView({ block: key === "stage" ? "start" : "nearest" });
      document.querySelector(`#${key}s [aria-pressed="true"]`).focus({ preventScroll: true });
    };
    return element("button", { ariaPressed: value === chosen, onclick }, title);
  });
}

// Groups that share a kernel share a colour. The golden angle keeps neighbours apart.
const names = [...new Set(launches.map((step) => step.kernel))];
const hues = new Map(names.map((name, n) => [name, (250 + n * 137.5) % 360]));
function coloured(node, step) {
  if (step.kernel) node.style.cssText += `--chroma: 0.14; --hue: ${hues.get(step.kernel)}`;
  return node;
}

const users = steps.map(() => []);
steps.forEach((step, n) => step.reads.forEach((source) => users[source].push(n)));

// What a link opens takes the focus, since the link itself may be gone afterwards.
function opener(title, open, step = {}) {
  const onclick = () => {
    open();
    byId("detail").focus();
  };
  return coloured(element("button", { className: "link", onclick }, title), step);
}
const link = (n) => opener(steps[n].kernel ?? steps[n].label, () => choose(n), steps[n]);
const numbered = (wanted) => steps.flatMap((step, n) => (wanted(step, n) ? [n] : []));
const spent = (numbers) => numbers.reduce((sum, n) => sum + (steps[n].nanoseconds ?? 0), 0);
const time = (numbers) => (numbers.some((n) => steps[n].calls) ? duration(spent(numbers)) : "–");

// The graph: steps in the order in which they run, with a lane for each value that is alive.

function assignLanes() {
  const busyUntil = [];
  return steps.map((_, n) => {
    if (!users[n].length) return 0;
    let lane = busyUntil.findIndex((end) => end <= n);
    if (lane < 0) lane = busyUntil.length;
    busyUntil[lane] = users[n].at(-1);
    return lane;
  });
}

const lanes = assignLanes();
const laneCount = lanes.reduce((a, b) => Math.max(a, b), 0) + 1;
const laneWidth = Math.min(LANE, MAX_GUTTER / laneCount);
const gutter = laneCount * laneWidth + 16;
const left = (n) => gutter + steps[n].depth * INDENT;

function svgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function edge(from, to) {
  const x = gutter - 14 - lanes[from] * laneWidth, top = from * ROW + 34, end = to * ROW + 13;
  const arrow = "m-5,-3l5,3l-5,3";
  const d = `M${left(from)},${top}H${x + 6}q-6,0 -6,6V${end - 6}q0,6 6,6H${left(to)}${arrow}`;
  return { from, to, path: coloured(svgElement("path", { d }), steps[from]) };
}

const slowest = launches.reduce((a, b) => (b.nanoseconds > a.nanoseconds ? b : a), launches[0]);

function condition(head) {
  const source = steps[head.conditions.at(-1)];
  const test = source?.ops?.filter((op) => !op.free).map((op) => op.name).join(" → ") || source?.label;
  return `${head.label === "else" ? "not " : ""}(${test ?? "a constant"})`;
}

function card(step, n) {
  const chip = (op) => element("span", { className: op.free ? "op free" : "op" }, op.name);
  const all = step.ops ?? [], real = all.filter((op) => !op.free);
  let room = MAX_LETTERS;
  const shown = (all.length > 6 && real.length ? real : all)
    .filter((op) => (room -= op.name.length + 2) >= 0);
  const title = shown.length ? shown.map(chip) : [element("b", {}, step.kernel ?? step.label)];
  const kind = step.kind === "input" || step.kind === "output" ? faint(`${step.kind} `) : "";
  const more = all.length > shown.length ? faint(`+${all.length - shown.length}`) : "";
  const bar = element("div", { className: "bar" });
  bar.style.width = `${step.calls ? 1 + (70 * step.nanoseconds) / slowest.nanoseconds : 0}px`;
  const node = element(
    "div",
    { className: "step", role: "button", title: step.layer || step.label, onclick: () => choose(n) },
    element("div", {}, kind, title, more, step.conditions && faint(` ${condition(step)}`)),
    faint(step.calls ? duration(step.nanoseconds) : " "),
    element("div", {}, code(step.types.join(", ")), step.layer && faint(` ${step.layer}`)),
    bar,
  );
  node.onkeydown = (event) => {
    const next = n + { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    if (!steps[next]) return;
    event.preventDefault();
    choose(next, true);
    cards[next].focus();
  };
  node.style.marginLeft = `${left(n)}px`;
  return coloured(node, step);
}

const cards = steps.map(card);
const edges = steps.flatMap((step, n) => step.reads.map((source) => edge(source, n)));
const canvas = svgElement("svg", { height: steps.length * ROW });
for (const n of numbered((step) => step.stop)) {
  const frame = { x: left(n) + INDENT / 2, y: (n + 1) * ROW - 3, height: (steps[n].stop - n - 1) * ROW };
  canvas.append(svgElement("rect", { ...frame, width: "100%", rx: 6 }));
}
for (const { path } of edges) canvas.append(path);
for (const node of [canvas, ...cards]) byId("graph").append(node);

// The panel of the chosen step.

function speed(step) {
  if (!step.calls) return timing.runs ? "It did not run on these inputs." : `No times: ${timing.reason}`;
  const rate = (count, unit) => count && unbroken(`${digits(count / step.nanoseconds)} ${unit}`);
  const calls = step.calls > 1 && `over ${step.calls} calls`;
  const parts = [unbroken(duration(step.nanoseconds)), calls, rate(step.bytes, "GB/s")];
  return joined([...parts, rate(step.flops, "GFLOP/s"), spread(step)], " · ");
}

const section = (title, headings, rows) => (rows.length ? [element("h3", {}, title), table(headings, rows)] : []);
const groupRows = (numbers) => numbers.map((n) => [
  link(n), unbroken(time([n])), faint(steps[n].layer || steps[n].label),
]);
const GROUP_HEADINGS = ["Step", "Time", "Layer or node"];

function neighbours(n) {
  const named = (other) => [link(other), element("div", { className: "faint layer" }, steps[other].layer)];
  return section("Neighbours", ["", "Step and layer", "Why they did not fuse"], [
    ...steps[n].reads.map((other) => [faint("reads"), named(other), steps[n].reasons[other]]),
    ...users[n].map((other) => [faint("feeds"), named(other), steps[other].reasons[n]]),
  ]);
}

const schedule = ({ strategy, declined }) => [
  element("p", {}, strategy && code(strategy)),
  ...declined.map((reason) => element("p", {}, faint(`Not ${reason}.`))),
];

function stages(step, wanted) {
  const own = report.code[step.kernel] ?? {}, texts = { group: step.group, ...own };
  const all = Object.values(own).join(), stage = Object.hasOwn(texts, wanted) ? wanted : "group";
  const called = Object.keys(report.code).filter((name) => !hues.has(name) && all.includes(`"${name}"`));
  const titles = Object.fromEntries(Object.keys(texts).map((name) => [name, name]));
  return [
    element("h3", {}, "IR by stage"),
    element("nav", { id: "stages" }, tabs("stage", titles, stage)),
    listing([texts[stage], ...called.map((x) => report.code[x][stage])].filter(Boolean).join("\n")),
  ];
}

const ofKernel = (name) => numbered((step) => step.kernel === name);
const kernelLink = (name, title = name) =>
  opener(title, () => go({ kernel: name, layer: undefined }), { kernel: name });

function stepPanel(n, stage) {
  const step = steps[n], parts = [element("h2", {}, step.kernel ?? step.label)];
  if (step.stop) {
    const members = Array.from({ length: step.stop - n - 1 }, (_, k) => n + 1 + k);
    parts.push(
      element("p", {}, faint(step.place)),
      ...section(`Runs ${step.label === "while" ? "while" : "if"} ${condition(step)}`, GROUP_HEADINGS, groupRows(step.conditions)),
      ...section("Members", GROUP_HEADINGS, groupRows(members)),
    );
  }
  if (!step.kernel) return [...parts, element("p", {}, code(step.types.join(", "))), ...neighbours(n)];
  const shared = ofKernel(step.kernel).length;
  const ops = step.ops.map((op) => [op.name, code(op.type), faint(op.place || "shared between layers")]);
  return [
    ...parts,
    element("p", {}, step.layer),
    element("p", {}, speed(step)),
    element("p", {}, shared > 1 && kernelLink(step.kernel, `${shared} groups share this kernel`)),
    ...schedule(kernels.find((row) => row.name === step.kernel)),
    ...neighbours(n),
    element("details", { open: ops.length <= 8 },
      element("summary", {}, plural(ops.length, "op")), table(["Op", "Result", "From"], ops)),
    ...stages(step, stage),
  ];
}

function listPanel(title, numbers) {
  const heading = `${plural(numbers.length, "group")}${timing.runs ? `, ${time(numbers)}` : ""}`;
  return [element("h2", {}, title), ...section(heading, GROUP_HEADINGS, groupRows(numbers))];
}

// The other views, and the header.

const noTimes = () => element("p", {}, timing.runs ? faint(`Medians of ${plural(timing.runs, "run")}.`) : `No times: ${timing.reason}`);
byId("kernels").append(noTimes(), table(
  ["Kernel", "Groups", "Time", "%", "GB/s", "GFLOP/s"],
  kernels.map((row) => [
    kernelLink(row.name),
    row.groups,
    unbroken(time(ofKernel(row.name))),
    ...["percent", "GB/s", "GFLOP/s"].map((key) => (row[key] === 0 ? "< 0.1" : row[key] ?? "–")),
  ]),
));

// A layer's time includes that of the layers inside it. A number stays with the name before it.
const UNNAMED = "(no layer)", layers = new Map();
for (const n of numbered((step) => step.kernel)) {
  const name = steps[n].layer || UNNAMED;
  const ends = [...name.matchAll(/[./](?!\d+(?:[./]|$))|$/g)].map((found) => found.index);
  ends.forEach((end, depth) => {
    const path = name.slice(0, end);
    if (!layers.has(path)) layers.set(path, { depth, parent: name.slice(0, ends[depth - 1] ?? 0), numbers: [] });
    layers.get(path).numbers.push(n);
  });
}
const wholeTime = spent(numbered((step) => step.kernel));
const folded = new Set();
const ORDERS = {
  Layer: () => 0,
  Groups: (a, b) => b.numbers.length - a.numbers.length,
  Time: (a, b) => spent(b.numbers) - spent(a.numbers),
};
const inner = Map.groupBy([...layers].map(([path, x]) => ({ path, ...x })), (x) => x.parent);

function folder(path) {
  const onclick = () => {
    if (!folded.delete(path)) folded.add(path);
    showLayers();
    [...document.querySelectorAll(".fold")].find((x) => x.title === path).focus();
  };
  const ariaExpanded = !folded.has(path), disabled = !path || !inner.has(path);
  return element("button", { className: "fold", title: path, ariaLabel: `Fold ${path}`, ariaExpanded, disabled, onclick });
}

function layerRows(parent, order) {
  return (inner.get(parent) ?? []).toSorted(ORDERS[order]).flatMap(({ path, depth, numbers }) => {
    const name = opener(path.slice(parent && parent.length + 1), () => go({ layer: path, kernel: undefined }));
    const cell = element("span", { ariaCurrent: path === address().layer }, folder(path), name);
    cell.style.marginLeft = `${depth * INDENT}px`;
    const share = wholeTime ? digits((100 * spent(numbers)) / wholeTime) : "–";
    const row = [cell, numbers.length, unbroken(time(numbers)), share];
    return [row, ...(path && !folded.has(path) ? layerRows(path, order) : [])];
  });
}

function showLayers() {
  const order = Object.hasOwn(ORDERS, address().order) ? address().order : "Layer";
  const headings = Object.keys(ORDERS).map((name) => element("button", {
    className: "order", ariaPressed: name === order, title: "Sort by this", onclick: () => go({ order: name }, true),
  }, name));
  byId("layers").replaceChildren(noTimes(), table([...headings, "%"], layerRows("", order)));
}

function linkToPlace(place) {
  const [n] = numbered((step) => step.ops?.some((op) => op.place === place) || step.place === place);
  return n === undefined ? faint("no kernel") : link(n);
}

const decided = new Map(steps.filter((step) => step.size !== undefined).map((step) => [step.symbol, step.size]));
for (const x of report.outputs) {
  x.shape.forEach((dim, axis) => x.given && report.symbols.some((y) => y.name === dim) && decided.set(dim, x.given[axis]));
}
const signature = (x) => [x.name, x.dtype, code(shape(x.shape)), timing.runs && code(shape(x.given))];
const constraintRow = ({ text, reason, place }) => [code(text), reason, linkToPlace(place)];
byId("shapes").append(
  table(["Input", "Type", "Shape", "Timed at"], report.inputs.map(signature)),
  element("h3"),
  table(["Output", "Type", "Shape", "Timed at"], report.outputs.map(signature)),
  ...section("", ["Size", "Decided in each call by", "Timed at"],
    report.symbols.map(({ name, place }) => [code(name), place, decided.get(name) ?? "–"])),
  element("h3"),
  report.constraints.length
    ? table(["Checked in each call", "Reason", "Op"], report.constraints.map(constraintRow))
    : faint("The sizes have no constraints."),
);
byId("host").append(listing(report.host));

const opCount = launches.reduce((sum, step) => sum + step.ops.length, 0);
const sizes = new Map(report.inputs.flatMap((x) => x.shape.map((dim, axis) => [dim, x.given?.[axis]])));
const shownSizes = new Set(report.outputs.flatMap((x) => x.shape).flatMap((dim) => String(dim).split(/\W+/)));
const bound = [...sizes, ...[...decided].filter(([name]) => shownSizes.has(name))]
  .filter(([dim]) => typeof dim === "string").map((pair) => unbroken(pair.join(" = ")));
byId("summary").append(element("span", {}, joined([
  `${plural(opCount, "op")} in ${plural(launches.length, "group")}, ${plural(names.length, "kernel")}`,
  report.target,
  timing.runs ? [unbroken(duration(timing.nanoseconds)), bound.length > 0 && " at ", joined(bound, ", ")] : "no times",
  timing.runs ? spread(timing) : timing.reason.split("\n")[0],
], " · ")));

// The search. Whole names come before parts of names.

const lower = (texts) => texts.filter(Boolean).map((text) => text.toLowerCase());
const modelNames = new Set(lower(report.names));
const wholeNames = steps.map((x) => new Set(lower([x.kernel ?? x.label, ...(x.names ?? []), ...(x.ops ?? []).map((op) => op.name)])));
const haystacks = steps.map((x) => lower([x.label, x.kernel, ...x.types, ...(x.ops ?? []).flatMap((op) => [op.name, op.type, op.place])]).join());

// Of the groups of one node, the last gives its result.
function matches(query) {
  const exact = numbered((_, n) => wholeNames[n].has(query));
  const isFolded = !exact.length && modelNames.has(query) && !layers.has(query);
  const partial = numbered((_, n) => haystacks[n].includes(query) && !wholeNames[n].has(query));
  if (modelNames.has(query) && !layers.has(query)) exact.reverse();
  return { exact, isFolded, found: isFolded || !query ? [] : [...exact, ...partial] };
}

// What is typed makes one entry of the history, which knows the address that it started from.
function search(isNext) {
  const query = byId("search").value.trim().toLowerCase(), { exact, isFolded, found } = matches(query);
  const position = isNext ? (found.indexOf(Number(address().group)) + 1) % found.length : 0;
  const count = `${position + 1} of ${found.length}${exact.length ? `, ${exact.length} exact` : ""}`;
  const isTyping = !isNext && Boolean(history.state), origin = isTyping ? history.state.origin : location.hash;
  if (found.length) {
    go({ view: "graph", group: found[position], kernel: undefined, layer: undefined }, isTyping, { query, origin });
  } else if (isTyping) {
    history.replaceState({ query: "", origin: query ? origin : location.hash }, "", query ? origin || "#" : location.hash);
    show();
  }
  byId("count").textContent = !query ? "" : found.length ? count : isFolded ? "folded away" : "no match";
}
byId("search").oninput = () => search(false);
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") search(true);
};

// Everything that depends on the address.

const views = { graph: "Graph", kernels: "Kernels", layers: "Layers", shapes: "Shapes and constraints", host: "Host code" };
const first = Math.max(steps.findIndex((step) => step.kernel && step.kernel === kernels[0].name), 0);
let shown;

function show() {
  const { view: wanted, group, kernel, layer, stage, wide } = address(), panel = byId("detail");
  const view = Object.hasOwn(views, wanted) ? wanted : layers.has(layer) ? "layers" : "graph";
  const n = Object.hasOwn(cards, group) && group !== "length" ? Number(group) : first;
  byId("views").replaceChildren(...tabs("view", views, view));
  for (const id of Object.keys(views)) byId(id).hidden = id !== view;
  document.querySelector("main").classList.toggle("wide", Boolean(wide));
  if (!steps.length) return;
  const found = new Set(matches(history.state?.query ?? "").found), onCard = cards.includes(document.activeElement);
  cards.forEach((node, other) => {
    Object.assign(node, { ariaCurrent: other === n, tabIndex: other === n ? 0 : -1 });
    node.classList.toggle("dim", found.size > 0 && !found.has(other));
  });
  for (const { from, to, path } of edges) path.classList.toggle("near", from === n || to === n);
  cards[n].scrollIntoView({ block: onCard ? "nearest" : "center" });
  if (onCard) cards[n].focus({ preventScroll: true });
  if (view === "layers") {
    for (const path of folded) if (layer?.startsWith(path) && layer !== path) folded.delete(path);
    showLayers();
    document.querySelector('#layers [aria-current="true"]')?.scrollIntoView({ block: shown ? "nearest" : "center" });
  }
  const parts = hues.has(kernel) ? listPanel(kernel, ofKernel(kernel))
    : layers.has(layer) ? listPanel(layer, layers.get(layer).numbers)
    : stepPanel(n, stage);
  const onclick = () => {
    go({ wide: wide ? undefined : 1 }, true);
    byId("widen").focus();
  };
  const subject = [n, kernel, layer].join(), top = subject === shown ? panel.scrollTop : 0;
  const ops = parts.find((part) => part.tagName === "DETAILS");
  if (ops && subject === shown) ops.open = panel.querySelector("details").open;
  panel.replaceChildren(element("button", { id: "widen", onclick }, wide ? "Narrow" : "Widen"), ...parts);
  [panel.scrollTop, shown] = [top, subject];
}
addEventListener("popstate", show);
show();
