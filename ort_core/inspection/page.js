"use strict";
// Whatever comes from the model is set as textContent, and never as markup.
const byId = (id) => document.getElementById(id);
const { model, boxes } = JSON.parse(byId("data").textContent);
const [view, graph, overview] = ["view", "graph", "overview"].map(byId);
const nodes = boxes.filter((box) => !box.role);
const WIDTH = 168, HEIGHT = 42, COLUMN = 188, ROW = 68, MARGIN = 110, FAR = 12;
const CPU = "CPUExecutionProvider", FOLDED = "Folded or removed";
const PALETTE = ["#ffc266", "#8fdcae", "#e3b3ee", "#f5e663", "#ffa8a0", "#86dde0"];

const colours = new Map([[CPU, "#b5d3f7"], [FOLDED, "#e6e8ec"]]);
for (const box of boxes) {
  box.x = MARGIN + box.column * COLUMN;
  box.y = 24 + box.row * ROW;
  box.owner = box.provider ?? FOLDED;
  box.refusals = Object.entries(box.refusals ?? {});
  if (!colours.has(box.owner)) colours.set(box.owner, PALETTE[(colours.size - 2) % PALETTE.length]);
  box.colour = box.role ? "#fff" : colours.get(box.owner);
}
const width = boxes.reduce((most, box) => Math.max(most, box.x), 0) + WIDTH + MARGIN;
const height = boxes.reduce((most, box) => Math.max(most, box.y), 0) + HEIGHT + 24;
let scale = 1, matches = [], position = -1, chosen = null;

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const time = (s) => (s >= 1e-3 ? `${(s * 1e3).toFixed(2)} ms` : `${(s * 1e6).toFixed(1)} µs`);
const ending = (text, most) => (text.length > most ? "…" + text.slice(1 - most) : text);
const short = (provider) => provider.replace(/ExecutionProvider$/, "");

// An edge that skips rows bows out to the side, clear of the boxes in between.
function edge(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH / 2, from.y + HEIGHT, to.x + WIDTH / 2, to.y];
  const bow = to.row - from.row > 1 ? (x2 < x1 ? -1 : 1) * WIDTH * 0.9 : 0;
  const lead = bow ? 10 : 16;
  return `M${x1} ${y1}C${x1 + bow} ${y1 + lead} ${x2 + bow} ${y2 - lead} ${x2} ${y2}`;
}

function drawGraph() {
  graph.setAttribute("viewBox", `0 0 ${width} ${height}`);
  const [far, near] = ["edges far", "edges"].map((name) => add(graph, "g", { class: name }));
  const chosenEdges = add(graph, "path", { class: "edges chosen" });
  for (const box of boxes) {
    box.edges = [];
    for (const from of box.reads.map((index) => boxes[index])) {
      const d = edge(from, box);
      add(box.row - from.row > FAR ? far : near, "path", { d });
      from.edges.push(d);
      box.edges.push(d);
    }
    const transform = `translate(${box.x} ${box.y})`;
    const group = add(graph, "g", { class: box.refusals.length ? "box refused" : "box", transform });
    add(group, "rect", { width: WIDTH, height: HEIGHT, rx: box.role ? 21 : 6, color: box.colour });
    const title = box.role ?? box.op_type, cost = box.seconds ? ` · ${time(box.seconds)}` : "";
    add(group, "text", { x: WIDTH / 2, y: 18, class: "op" }, ending(title, 20 - cost.length) + cost);
    add(group, "text", { x: WIDTH / 2, y: 34 }, ending(box.name, 25));
    group.onclick = () => choose(box);
    box.element = group;
  }
  return chosenEdges;
}

function choose(box) {
  chosen?.element.classList.remove("chosen");
  chosen = box;
  chosenEdges.setAttribute("d", box ? box.edges.join("") : "");
  const details = byId("details");
  details.hidden = !box;
  details.replaceChildren();
  if (!box) return;
  box.element.classList.add("chosen");
  const facts = box.role ? [[`Model ${box.role}`, box.name]] : [
    ["Node", box.name], ["Op", box.op_type], ["Provider", box.owner], ["Partition", box.partition],
    ["Note", box.note || null], ["Time", box.seconds ? time(box.seconds) : null],
    ...box.refusals.map(([provider, reason]) => [`Refused by ${provider}`, reason]),
  ];
  for (const [label, value] of facts.filter((fact) => fact[1] != null)) {
    add(details, "dt", {}, label);
    add(details, "dd", {}, value);
  }
}

function centre(x, y) {
  view.scrollTo(x * scale - view.clientWidth / 2, y * scale - view.clientHeight / 2);
}

function step(by) {
  if (!matches.length) return;
  position = (position + by + matches.length) % matches.length;
  const box = matches[position];
  byId("matches").textContent = `${position + 1} of ${matches.length}`;
  choose(box);
  centre(box.x + WIDTH / 2, box.y + HEIGHT / 2);
}

// Dim all but `found`, or nothing if it is null.
function highlight(found) {
  for (const box of matches) box.element.classList.remove("match");
  matches = [...(found ?? [])].sort((a, b) => a.row - b.row);
  for (const box of matches) box.element.classList.add("match");
  graph.classList.toggle("filtered", found !== null);
  byId("matches").textContent = found ? "No match" : "";
  position = -1;
  choose(null);
  step(1);
  drawOverview();
}

function drawOverview() {
  const canvas = overview.firstElementChild, pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [overview.clientWidth, overview.clientHeight];
  // Each provider has a lane of its own, so that one stray node among thousands still shows.
  const lanes = [...new Set(nodes.map((node) => node.owner))], lane = canvas.width / lanes.length;
  const mark = (box, x, size) =>
    pen.fillRect(x, (box.y / height) * canvas.height, size, Math.max(2, (ROW / height) * canvas.height));
  for (const node of nodes) {
    pen.fillStyle = node.colour;
    mark(node, lanes.indexOf(node.owner) * lane, lane);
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
  const y = (view.scrollTop + view.clientHeight / 2) / scale;
  const x = ((view.scrollLeft + view.clientWidth / 2) / view.scrollWidth) * width;
  scale = Math.min(2, Math.max(0.1, scale * factor));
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
  entry.onclick = () => highlight(found);
}

function grouped(keysOf) {
  const groups = new Map();
  for (const node of nodes) {
    for (const key of keysOf(node)) (groups.get(key) ?? groups.set(key, []).get(key)).push(node);
  }
  return [...groups].sort((a, b) => b[1].length - a[1].length);
}

function drawLists() {
  for (const [owner, found] of grouped((node) => [node.owner])) {
    const seconds = found.reduce((sum, node) => sum + (node.seconds ?? 0), 0);
    const figure = found.length + (seconds ? ` · ${time(seconds)}` : "");
    addEntry("providers", colours.get(owner), short(owner), figure, found);
  }
  const reasons = (node) => node.refusals.map(([provider, why]) => `${short(provider)}: ${why}`);
  for (const [why, found] of grouped(reasons)) addEntry("refusals", null, why, found.length, found);
  const timed = nodes.filter((node) => node.seconds).sort((a, b) => b.seconds - a.seconds);
  for (const node of timed.slice(0, 10)) {
    addEntry("costliest", node.colour, ending(node.name, 60), time(node.seconds), [node]);
  }
}

byId("model").textContent = document.title = model;
const chosenEdges = drawGraph();
drawLists();
zoom(Math.max(0.7, Math.min(1, (view.clientWidth - 20) / width)));
centre(width / 2, 0);
drawOverview();

byId("search").oninput = ({ target }) => {
  const text = target.value.trim().toLowerCase();
  const has = (box) => [box.name, box.op_type ?? ""].some((s) => s.toLowerCase().includes(text));
  highlight(text ? boxes.filter(has) : null);
};
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") step(event.shiftKey ? -1 : 1);
};
byId("next").onclick = () => step(1);
byId("previous").onclick = () => step(-1);
byId("clear").onclick = () => {
  byId("search").value = "";
  highlight(null);
};
byId("zoom-in").onclick = () => zoom(1.4);
byId("zoom-out").onclick = () => zoom(1 / 1.4);
overview.onpointerdown = overview.onpointermove = (event) => {
  const y = (event.clientY / overview.clientHeight) * view.scrollHeight;
  if (event.buttons) view.scrollTop = y - view.clientHeight / 2;
};
view.onscroll = drawWindow;
window.onresize = drawOverview;
