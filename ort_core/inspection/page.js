"use strict";
// Whatever comes from the model is set as textContent, and never as markup.
const byId = (id) => document.getElementById(id);
const { model, verdict, boxes, frames } = JSON.parse(byId("data").textContent);
const [view, graph, overview] = ["view", "graph", "overview"].map(byId);
const nodes = boxes.filter((box) => !box.role);
const WIDTH = 188, HEIGHT = 46, GUTTER = 56, GAP = 36, FAR = 12, LANES = [0, -6, 6, -12, 12];
const COLUMN = WIDTH + GUTTER, ROW = HEIGHT + GAP;
const CPU = "CPUExecutionProvider", FOLDED = "Folded or removed", GREY = "#e6e8ec";
const PALETTE = ["#ffc266", "#8fdcae", "#e3b3ee", "#f5e663", "#ffa8a0", "#86dde0"];
const BANDS = [
  [0.1, "#ff8f80", "10% or more"], [0.01, "#ffc266", "1% to 10%"], [0.001, "#fff0a8", "0.1% to 1%"],
  [0, "#d3e8fb", "Below 0.1%"], [-1, GREY, "Not measured"],
];
const narrow = matchMedia("(max-width: 1000px)");
const band = (node) => BANDS.find(([least]) => Number(node.error ?? -1) >= least);

const colours = new Map([[CPU, "#b5d3f7"], [FOLDED, GREY]]);
for (const item of [...boxes, ...frames]) {
  item.x = GUTTER + item.column * COLUMN;
  item.y = GAP + item.row * ROW;
}
for (const box of boxes) {
  box.owner = box.provider ?? FOLDED;
  box.refusals = Object.entries(box.refusals ?? {});
  if (!colours.has(box.owner)) colours.set(box.owner, PALETTE[(colours.size - 2) % PALETTE.length]);
  box.colour = box.role ? "#fff" : verdict ? band(box)[1] : colours.get(box.owner);
  Object.assign(box, { readers: [], edges: [], steps: [] });
  box.sources = box.reads.map((index) => boxes[index]);
  box.covers = (box.covers ?? []).map((index) => boxes[index]);
}
for (const box of boxes) {
  const writers = box.inputs.map((port) => boxes[port.source]).filter(Boolean);
  for (const source of new Set([...box.sources, ...writers])) source.readers.push(box);
  for (const node of box.covers) node.steps.push(box);
}
const width = boxes.reduce((most, box) => Math.max(most, box.x), 0) + WIDTH + GUTTER;
const height = boxes.reduce((most, box) => Math.max(most, box.y), 0) + ROW;
const cells = new Set([...boxes, ...frames].map((item) => `${item.column} ${item.row}`));
const gutters = new Map();
let scale = 1, matches = [], position = -1, chosen = null, dragged = 0;

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const time = (s) => (s >= 1e-3 ? `${(s * 1e3).toFixed(2)} ms` : `${(s * 1e6).toFixed(1)} µs`);
const share = (x) => (Number.isFinite(x) ? `${Number((100 * x).toPrecision(2))}%` : "infinite");
const ending = (text, most) => (text.length > most ? "…" + text.slice(1 - most) : text);
const short = (provider) => provider.replace(/ExecutionProvider$/, "");

// The edges from one box share a lane of a gutter, and other edges there take other lanes.
function lane(gutter, from) {
  const users = gutters.get(gutter) ?? gutters.set(gutter, []).get(gutter);
  const last = (box) => (box.lastRow ??= box.readers.reduce((row, r) => Math.max(row, r.row), 0));
  const isFree = (user) => !user || last(user) <= from.row || last(from) <= user.row;
  let index = users.indexOf(from);
  if (index < 0) index = Math.max(0, LANES.findIndex((_, i) => isFree(users[i])));
  users[index] = from;
  return GUTTER / 2 + gutter * COLUMN + LANES[index];
}

// An edge keeps to the gaps between rows and the gutters between columns, where no box lies.
function edge(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH / 2, from.y + HEIGHT, to.x + WIDTH / 2, to.y];
  const bend = (a, b, y) => `v8C${a} ${y + GAP - 10} ${b} ${y + 10} ${b} ${y + GAP - 7}`;
  const arrow = `V${y2}m-4 -6l4 6l4 -6`;
  let isClear = to.row - from.row <= FAR;
  for (let row = from.row + 1; isClear && row < to.row; row++) isClear = !cells.has(`${from.column} ${row}`);
  if (isClear) return `M${x1} ${y1}V${y2 - GAP}${bend(x1, x2, y2 - GAP)}${arrow}`;
  const x = lane(from.column + (to.column < from.column ? 0 : 1), from);
  return `M${x1} ${y1}${bend(x1, x, y1)}V${y2 - GAP}${bend(x, x2, y2 - GAP)}${arrow}`;
}

// A label is squeezed if its letters are wider than usual.
function addLabel(parent, attributes, text, most) {
  const shown = ending(text, most), wide = (shown.match(/[^ -~…·µ]|[A-Z]/g) ?? []).length;
  const squeeze = shown.length + wide / 2 > most + 2 && { textLength: WIDTH - 12, lengthAdjust: "spacingAndGlyphs" };
  add(parent, "text", { ...attributes, ...squeeze }, shown);
}

function drawFrame({ x, y, columns, rows, depth, title, owner }) {
  const group = add(graph, "g", { class: "frame", transform: `translate(${x} ${y})` });
  const pad = Math.max(2, 12 - 4 * depth);
  const size = { width: columns * COLUMN - GUTTER + 2 * pad, height: rows * ROW - GAP + pad };
  add(group, "rect", { x: -pad, rx: 8, ...size });
  addLabel(group, { x: 2, y: 20 }, title, 23);
  addLabel(group, { x: 2, y: 38, class: "owner" }, owner, 25);
}

function drawBox(box) {
  const group = add(graph, "g", { class: "box", transform: `translate(${box.x} ${box.y})` });
  group.classList.toggle("refused", box.refusals.length > 0);
  group.classList.toggle("suspect", box === suspects[0]);
  add(group, "rect", { width: WIDTH, height: HEIGHT, rx: box.role ? 23 : 6, color: box.colour });
  const figure = box.seconds ? time(box.seconds) : box.error ? share(box.error) : "";
  const more = (box.covers.length ? ` +${box.covers.length}` : ""), tail = figure && ` · ${figure}`;
  addLabel(group, { x: WIDTH / 2, y: 19, class: "op" }, (box.role || box.op_type) + more, 21);
  addLabel(group, { x: WIDTH / 2, y: 37 }, ending(box.name, 26 - tail.length) + tail, 26);
  add(group, "title", {}, box.name);
  group.onclick = () => dragged < 5 && choose(box);
  box.element = group;
}

function drawGraph() {
  graph.setAttribute("viewBox", `0 0 ${width} ${height}`);
  frames.forEach(drawFrame);
  const [far, near] = ["edges far", "edges"].map((name) => add(graph, "g", { class: name }));
  const chosenEdges = add(graph, "path", { class: "edges chosen" });
  for (const box of boxes) {
    for (const from of box.sources) {
      const d = edge(from, box);
      add(box.row - from.row > FAR ? far : near, "path", { d });
      from.edges.push(d);
      box.edges.push(d);
    }
    drawBox(box);
  }
  return chosenEdges;
}

function addLink(parent, text, box) {
  add(add(parent, "div"), "button", {}, text).onclick = () => {
    choose(box);
    view.focus({ preventScroll: true });
  };
}

function drawCard(box) {
  const details = byId("details"), frame = frames[box.frame];
  const facts = box.role ? [[`${frame ? "Body" : "Model"} ${box.role}`, box.name]] : [
    ["Node", box.name], ["Op", box.op_type], ["Likely cause", box.cause],
    ["Effect on the outputs", box.effect && share(box.effect)],
    ["Error, with what it inherits", box.error == null ? null : share(box.error)],
    ["Provider", box.owner + (box.partition == null ? "" : `, partition ${box.partition}`)],
    ...box.refusals.map(([provider, reason]) => [`Refused by ${provider}`, reason]),
    ["Note", box.note], ["Time", box.seconds && time(box.seconds)],
  ];
  facts.push(["Inside", frame && `${frame.owner} (${frame.title})`]);
  for (const [label, value] of facts.filter((fact) => fact[1])) {
    add(details, "dt", {}, label);
    add(details, "dd", {}, value);
  }
  const list = (label, items, fill) => {
    if (items.length) add(details, "dt", {}, label);
    for (const item of items) fill(add(details, "dd"), item);
  };
  const link = (entry, node) => addLink(entry, `${node.name} (${node.role || node.op_type})`, node);
  list("That time also covers", box.covers, link);
  list("Timed as part of", box.steps, link);
  list("Inputs", box.inputs, (entry, port) => {
    if (port.source === null) add(entry, "div", {}, port.name);
    else addLink(entry, port.name, boxes[port.source]);
    add(entry, "small", {}, port.type + (port.is_constant ? ", constant" : ""));
  });
  list("Outputs", box.outputs, (entry, port) => {
    add(entry, "div", {}, port.name);
    add(entry, "small", {}, port.type);
  });
  list("Read by", box.readers, link);
}

// The card takes its room from the view, so the node is brought back into what is left.
function choose(box) {
  for (const [each, isOn] of [[chosen, false], [box, true]]) {
    each?.element.classList.toggle("chosen", isOn);
    for (const node of each?.covers ?? []) node.element.classList.toggle("covered", isOn);
  }
  chosen = box;
  chosenEdges.setAttribute("d", box ? box.edges.join("") : "");
  byId("card").hidden = !box;
  byId("details").replaceChildren();
  if (!box) return;
  if (narrow.matches) byId("lists").open = false;
  drawCard(box);
  byId("card").scrollTop = 0;
  reveal();
}

function reveal() {
  if (!chosen) return;
  const [box, room] = [chosen.element, view].map((element) => element.getBoundingClientRect());
  const margins = [box.left - room.left, room.left + view.clientWidth - box.right,
    box.top - room.top, room.top + view.clientHeight - box.bottom];
  if (Math.min(...margins) < 6) centre(chosen.x + WIDTH / 2, chosen.y + HEIGHT / 2);
}

function centre(x, y) {
  view.scrollTo(x * scale - view.clientWidth / 2, y * scale - view.clientHeight / 2);
}

function step(by) {
  if (!matches.length) return;
  position = (position + by + matches.length) % matches.length;
  byId("matches").textContent = `${position + 1} of ${matches.length}`;
  choose(matches[position]);
}

// Dim all but `found`, or nothing if it is null. Those with the least `rank` come first.
function highlight(found, rank = () => 0) {
  for (const box of matches) box.element.classList.remove("match");
  matches = [...(found ?? [])].sort((a, b) => rank(a) - rank(b) || a.row - b.row);
  for (const box of matches) box.element.classList.add("match");
  graph.classList.toggle("filtered", found !== null);
  byId("matches").textContent = found ? "No match" : "";
  position = -1;
  choose(null);
  step(1);
  drawOverview();
}

function search(typed) {
  const text = typed.toLowerCase();
  const words = (box) => [box.name, box.op_type, ...box.outputs.map((port) => port.name)];
  const has = (box) => words(box).some((word) => word.toLowerCase().includes(text));
  const rank = (box) => {
    const tests = [...words(box).slice(0, 2).map((word) => word === typed),
      words(box).some((word) => word.toLowerCase() === text), true];
    return 2 * tests.indexOf(true) + Boolean(box.role);
  };
  highlight(text ? boxes.filter(has) : null, rank);
}

// Up and down follow the shortest edge, or else go to the nearest box on that side.
function move(across, down) {
  if (!chosen) return choose(boxes.find((box) => box.y * scale >= view.scrollTop) ?? boxes[0]);
  const gap = (box) => Math.hypot(box.x - chosen.x, box.y - chosen.y);
  const beyond = (box) => (down ? (box.row - chosen.row) * down > 0
    : box.row === chosen.row && (box.column - chosen.column) * across > 0);
  const joined = [...chosen.sources, ...chosen.readers].filter(beyond);
  const [next] = (joined.length ? joined : boxes.filter(beyond)).sort((a, b) => gap(a) - gap(b));
  if (next) choose(next);
}

function drawOverview() {
  const canvas = overview.firstElementChild, pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [overview.clientWidth, overview.clientHeight];
  // Each colour has a lane of its own, so that one stray node among thousands still shows.
  const lanes = [...new Set(nodes.map((node) => node.colour))], wide = canvas.width / lanes.length;
  const mark = (box, x, size) =>
    pen.fillRect(x, (box.y / height) * canvas.height, size, Math.max(2, (ROW / height) * canvas.height));
  for (const node of nodes) {
    pen.fillStyle = node.colour;
    mark(node, lanes.indexOf(node.colour) * wide, wide);
  }
  pen.fillStyle = "#1c2430";
  for (const box of matches) mark(box, 0, 6);
  drawWindow();
}

function drawWindow() {
  byId("window").style.top = `${(100 * view.scrollTop) / view.scrollHeight}%`;
  byId("window").style.height = `${(100 * view.clientHeight) / view.scrollHeight}%`;
}

function zoom(factor) {
  const y = chosen ? chosen.y + HEIGHT / 2 : (view.scrollTop + view.clientHeight / 2) / scale;
  const x = chosen ? chosen.x + WIDTH / 2 : ((view.scrollLeft + view.clientWidth / 2) / view.scrollWidth) * width;
  scale = Math.min(2, (view.clientWidth - 16) / WIDTH, Math.max(0.1, scale * factor));
  graph.setAttribute("width", width * scale);
  graph.setAttribute("height", height * scale);
  centre(x, y);
  drawWindow();
}

function addEntry(list, colour, label, figure, found) {
  const entry = add(byId(list), "button", { class: "entry" });
  if (colour) add(entry, "i").style.background = colour;
  add(entry, "span", {}, label);
  add(entry, "b", {}, figure);
  entry.onclick = () => {
    highlight(found.length > 1 ? found : null);
    choose(matches[0] ?? found[0]);
  };
}

function grouped(keysOf) {
  const groups = new Map();
  for (const node of nodes) {
    for (const key of keysOf(node)) (groups.get(key) ?? groups.set(key, []).get(key)).push(node);
  }
  return [...groups].sort((a, b) => b[1].length - a[1].length);
}

function drawLists() {
  for (const node of suspects.slice(0, 10)) {
    addEntry("suspects", node.colour, ending(node.name, 60), share(node.effect), [node]);
  }
  for (const each of verdict ? BANDS : []) {
    const found = nodes.filter((node) => band(node) === each);
    if (found.length) addEntry("errors", each[1], each[2], found.length, found);
  }
  for (const [owner, found] of grouped((node) => [node.owner])) {
    const seconds = found.reduce((sum, node) => sum + (node.seconds ?? 0), 0);
    const figure = found.length + (seconds ? ` · ${time(seconds)}` : "");
    addEntry("providers", !verdict && colours.get(owner), short(owner), figure, found);
  }
  const reasons = (node) => node.refusals.map(([provider, why]) => `${short(provider)}: ${why}`);
  for (const [why, found] of grouped(reasons)) addEntry("refusals", null, why, found.length, found);
  const timed = nodes.filter((node) => node.seconds).sort((a, b) => b.seconds - a.seconds);
  for (const node of timed.slice(0, 10)) {
    const more = node.covers.length ? ` and ${node.covers.length} more` : "";
    addEntry("costliest", node.colour, ending(node.name, 60) + more, time(node.seconds), [node]);
  }
}

const suspects = nodes.filter((node) => node.effect).sort((a, b) => b.effect - a.effect);
byId("model").textContent = model;
document.title = `${model} · ort ${verdict ? "compare" : "explain"}`;
byId("verdict").textContent = verdict;
byId("lists").open = !narrow.matches || Boolean(verdict);
const chosenEdges = drawGraph();
drawLists();
zoom(1);
const start = suspects[0] ?? boxes.reduce((top, box) => (box.row < top.row ? box : top));
centre(start.x + WIDTH / 2, start.y);

byId("search").oninput = ({ target }) => search(target.value.trim());
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") step(event.shiftKey ? -1 : 1);
};
byId("next").onclick = () => step(1);
byId("previous").onclick = () => step(-1);
byId("clear").onclick = () => search((byId("search").value = ""));
byId("close").onclick = () => {
  choose(null);
  view.focus({ preventScroll: true });
};
byId("zoom-in").onclick = () => zoom(1.4);
byId("zoom-out").onclick = () => zoom(1 / 1.4);
document.onkeydown = (event) => {
  if (event.target === byId("search") || event.ctrlKey || event.metaKey || event.altKey) return;
  const arrows = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };
  const button = { Escape: "close", "+": "zoom-in", "=": "zoom-in", "-": "zoom-out" }[event.key];
  if (button) byId(button).click();
  else if (event.key === "/") byId("search").focus();
  else if (event.target === view && arrows[event.key]) move(...arrows[event.key]);
  else return;
  event.preventDefault();
};
view.onpointerdown = (down) => {
  dragged = 0;
  const isOnScrollbar = down.target === view && (down.offsetX > view.clientWidth || down.offsetY > view.clientHeight);
  if (down.pointerType === "touch" || isOnScrollbar) return; // those scroll by themselves
  const [left, top] = [view.scrollLeft, view.scrollTop];
  window.onpointermove = (event) => {
    if (!event.buttons) return (window.onpointermove = null);
    const [x, y] = [event.clientX - down.clientX, event.clientY - down.clientY];
    dragged = Math.max(dragged, Math.hypot(x, y));
    view.scrollTo(left - x, top - y);
  };
};
window.onpointerup = () => (window.onpointermove = null);
overview.onpointerdown = overview.onpointermove = (event) => {
  const y = (event.clientY - overview.getBoundingClientRect().top) / overview.clientHeight;
  if (event.buttons) view.scrollTop = y * view.scrollHeight - view.clientHeight / 2;
};
view.onscroll = drawWindow;
new ResizeObserver(() => {
  reveal();
  drawOverview();
}).observe(view);
