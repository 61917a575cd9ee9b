"use strict";
const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("report").textContent);
const { steps, kernels, timing } = report;
const launches = steps.filter((step) => step.kind === "kernel");
const ROW = 52, LANE = 9, MAX_GUTTER = 220, INDENT = 18, MAX_LETTERS = 62;

// Strings become text nodes, so no name from the model is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}
const code = (text) => element("code", {}, text);
const faint = (text) => element("span", { className: "faint" }, text);
const plural = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const digits = (x) => String(Number(x.toPrecision(3)));
const duration = (ns) => (ns < 1e6 ? `${digits(ns / 1e3)} µs` : `${digits(ns / 1e6)} ms`);
const shape = (dims) => `[${dims.join(", ")}]`;

function table(headings, rows) {
  const line = (tag) => (cells) => element("tr", {}, cells.map((x) => element(tag, {}, x)));
  return element("table", {}, line("th")(headings), rows.map(line("td")));
}

function tabs(nav, choices, first) {
  const buttons = Object.entries(choices).map(([name, show]) => {
    const button = element("button", {}, name);
    button.onclick = () => {
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      show();
    };
    return button;
  });
  nav.append(...buttons);
  (buttons.find((button) => button.textContent === first) ?? buttons[0]).click();
  return nav;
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

function link(n) {
  const properties = { className: "link", onclick: () => select(n) };
  return coloured(element("button", properties, steps[n].kernel ?? steps[n].label), steps[n]);
}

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

function card(step, n) {
  const chip = ([name, , , isFree]) =>
    element("span", { className: isFree ? "op free" : "op" }, name);
  const all = step.ops ?? [], real = all.filter(([, , , isFree]) => !isFree);
  let room = MAX_LETTERS;
  const shown = (all.length > 6 && real.length ? real : all)
    .filter(([name]) => (room -= name.length + 2) >= 0);
  const title = shown.length ? shown.map(chip) : [element("b", {}, step.kernel ?? step.label)];
  const kind = step.kind === "input" || step.kind === "output" ? faint(`${step.kind} `) : "";
  const more = all.length > shown.length ? faint(`+${all.length - shown.length}`) : "";
  const bar = element("div", { className: "bar" });
  bar.style.width = `${step.calls ? 1 + (70 * step.nanoseconds) / slowest.nanoseconds : 0}px`;
  const node = element(
    "div",
    { className: "step", tabIndex: 0, role: "button", onclick: () => select(n) },
    element("div", {}, kind, title, more),
    faint(step.calls ? duration(step.nanoseconds) : " "),
    code(step.types.join(", ")),
    bar,
  );
  node.onkeydown = (event) => {
    const next = n + { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    if (!steps[next]) return;
    event.preventDefault();
    cards[next].focus();
    select(next);
  };
  node.style.marginLeft = `${left(n)}px`;
  return coloured(node, step);
}

const cards = steps.map(card);
const edges = steps.flatMap((step, n) => step.reads.map((source) => edge(source, n)));
const canvas = svgElement("svg", { width: gutter + 10 * INDENT, height: steps.length * ROW });
for (const { path } of edges) canvas.append(path);
for (const node of [canvas, ...cards]) byId("graph").append(node);

// The panel of the chosen step.

function speed(step) {
  if (!step.calls) return timing ? "It did not run on these inputs." : "";
  const rate = (count, unit) => count && `${digits(count / step.nanoseconds)} ${unit}`;
  const calls = step.calls > 1 && `over ${step.calls} calls`;
  const parts = [duration(step.nanoseconds), calls, rate(step.bytes, "GB/s")];
  return [...parts, rate(step.flops, "GFLOP/s")].filter(Boolean).join(" · ");
}

function neighbours(n) {
  const row = (side, other, producer) => {
    const both = steps[n].kernel && steps[other].kernel;
    return [faint(side), link(other), both ? producer.why : ""];
  };
  const rows = [
    ...steps[n].reads.map((other) => row("reads", other, steps[other])),
    ...users[n].map((other) => row("feeds", other, steps[n])),
  ];
  return rows.length ? [element("h3", {}, "Neighbours"), table(["", "Step", "Why the producer did not fuse"], rows)] : [];
}

let stage;
function stages(step) {
  const text = element("pre"), own = report.code[step.kernel] ?? {}, texts = { group: step.group, ...own };
  const all = Object.values(own).join();
  const called = Object.keys(report.code).filter((name) => !hues.has(name) && all.includes(`"${name}"`));
  const choices = Object.keys(texts).map((name) => [name, () => {
    stage = name;
    text.textContent = [texts[name], ...called.map((x) => report.code[x][name])].filter(Boolean).join("\n");
  }]);
  return [element("h3", {}, "IR by stage"), tabs(element("nav"), Object.fromEntries(choices), stage), text];
}

function select(n) {
  const step = steps[n];
  cards.forEach((node, other) => node.setAttribute("aria-current", other === n));
  for (const { from, to, path } of edges) path.classList.toggle("near", from === n || to === n);
  cards[n].scrollIntoView({ block: "nearest" });
  const parts = [element("h2", {}, step.kernel ?? step.label)];
  if (step.kernel) {
    const shared = launches.filter((other) => other.kernel === step.kernel).length;
    const ops = step.ops.map(([name, type, place]) => [name, code(type), faint(place)]);
    parts.push(
      element("p", {}, speed(step), shared > 1 && faint(` (${shared} groups share this kernel)`)),
      ...neighbours(n),
      element("details", { open: ops.length <= 8 },
        element("summary", {}, plural(ops.length, "op")), table(["Op", "Result", "From"], ops)),
      ...stages(step),
    );
  } else {
    parts.push(element("p", {}, code(step.types.join(", "))), ...neighbours(n));
  }
  byId("detail").replaceChildren(...parts);
}

// The other views, and the header.

const columns = ["groups", "ms", "percent", "GB/s", "GFLOP/s"];
byId("kernels").append(table(
  ["Kernel", "Groups", "ms", "%", "GB/s", "GFLOP/s"],
  kernels.map((row) => [
    link(steps.findIndex((step) => step.kernel === row.name)),
    ...columns.map((key) => row[key] ?? "–"),
  ]),
));

const signature = (x) => [x.name, x.dtype, code(shape(x.shape))];
byId("shapes").append(
  table(["Input", "Type", "Shape", "Timed at"],
    report.inputs.map((x) => [...signature(x), timing && code(shape(x.given))])),
  element("h3"),
  table(["Output", "Type", "Shape"], report.outputs.map(signature)),
  element("h3"),
  report.constraints.length
    ? table(["Checked in each call", "Reason"], report.constraints.map(([x, why]) => [code(x), why]))
    : faint("The sizes have no constraints."),
);
byId("host").append(element("pre", {}, report.host));

const views = { Graph: "graph", Kernels: "kernels", "Shapes and constraints": "shapes", "Host code": "host" };
tabs(byId("views"), Object.fromEntries(Object.entries(views).map(([title, id]) => [title, () => {
  for (const other of Object.values(views)) byId(other).hidden = other !== id;
}])));

const opCount = launches.reduce((sum, step) => sum + step.ops.length, 0);
const sizes = new Map(report.inputs.flatMap((x) => x.shape.map((dim, axis) => [dim, x.given?.[axis]])));
const bound = [...sizes].filter(([dim]) => typeof dim === "string").map((pair) => pair.join(" = "));
byId("summary").textContent = [
  `${plural(opCount, "op")} in ${plural(launches.length, "group")}, ${plural(names.length, "kernel")}`,
  report.target,
  timing && [duration(timing), bound.join(", ")].filter(Boolean).join(" at "),
].filter(Boolean).join(" · ");

const haystacks = steps.map((x) => [x.label, x.kernel, x.types, x.ops?.map((op) => op.slice(0, 3))].join().toLowerCase());
const matches = () => haystacks.map((text) => text.includes(byId("search").value.toLowerCase()));
function nextMatch(after) {
  const found = matches(), next = found.indexOf(true, after + 1);
  cards.forEach((node, n) => node.classList.toggle("dim", !found[n]));
  if (found.includes(true) && byId("search").value) select(next < 0 ? found.indexOf(true) : next);
}
byId("search").oninput = () => nextMatch(-1);
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") nextMatch(cards.findIndex((node) => node.ariaCurrent === "true"));
};

const first = steps.findIndex((step) => step.kernel && step.kernel === kernels[0].name);
if (steps.length) select(Math.max(first, 0));
cards[first]?.scrollIntoView({ block: "center" });
