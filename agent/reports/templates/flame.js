// The flame graph. reports/flame_graph.py describes its data.
const LEAST_TILE_PX = 2;
const LEAST_NAMED_TILE_PX = 30;
const CHARACTER_PX = 7;
const PASSES = [null, "forward", "backward", "base", "head"];
const LABELS = JSON.parse(document.getElementById("flame-labels").textContent).map(
  ([kind, name, detail]) => ({ kind, name, detail }),
);
const CAPTIONS = {
  operators: "How long the engine ran each operator, under the Python call that queued it.",
  python: "How long Python ran, by samples of all threads. Native calls count for their callers.",
  wall: "Where each Python thread was, running or waiting. The threads' times are added up.",
  memory: "The bytes that were live at the peak, under the Python call that allocated them.",
};

const isLibrary = (label) => label.kind === "library" || label.kind === "mxnet";
const isFrame = (label) => label.kind === "user" || isLibrary(label);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const fixed = (number, decimals) => number.toFixed(decimals).replace(/\B(?=(\d{3})+(\.|$))/g, ",");

// These two write numbers as units.py does.
function duration(us) {
  const ms = us / 1000;
  if (ms >= 10000) return `${fixed(ms / 1000, 1)} s`;
  return `${fixed(ms, !ms || ms >= 99.95 ? 0 : ms >= 9.995 ? 1 : ms >= 0.9995 ? 2 : 3)} ms`;
}

function size(bytes) {
  const unit = [["GB", 1e9], ["MB", 1e6], ["kB", 1e3]].find(([, scale]) => bytes >= scale);
  return unit ? `${fixed(bytes / unit[1], 1)} ${unit[0]}` : `${bytes} B`;
}

function fullName(label) {
  return isFrame(label) ? `${label.name} (${label.detail})` : label.detail || label.name;
}

// A library's tile stands for a whole function, and so shows no line. Folders go where they fit.
function placeOf(label, pixels) {
  const place = isLibrary(label) ? label.detail.replace(/:\d+$/, "") : label.detail;
  return (label.name.length + place.length) * CHARACTER_PX < pixels ? place : place.split("/").pop();
}

function setAttributes(element, values) {
  for (const name in values) element.setAttribute(name, values[name]);
}

// The legend in flame.html has these limits.
function shadeOf({ base, head }) {
  const factor = Math.max(head / base, base / head);
  return factor > 1.1 ? `${factor > 1.5 ? "much-" : ""}${head > base ? "slower" : "faster"}` : "alike";
}

function changeOf({ base, head }) {
  const sign = head < base ? "-" : "+";
  const share = !base ? "new" : !head ? "gone" : sign + percent(Math.abs(head / base - 1));
  return `base ${duration(base)}, head ${duration(head)} (${sign}${duration(Math.abs(head - base))}, ${share})`;
}

// Every node of the picture, each after its parent. Nothing recurses, since stacks may be deep.
// In a comparison, the widths are those of `side`.
function flameNodes(data, foldsLibraries, showsFrames, side) {
  const nodes = [];

  function add(label, parent) {
    const depth = parent ? parent.depth + 1 : 0;
    const sums = { own: 0, total: 0, forward: 0, backward: 0, base: 0, head: 0 };
    const node = { label, parent, depth, byLabel: new Map(), left: 0, place: 0, ...sums };
    parent?.byLabel.set(label, node);
    nodes.push(node);
    return node;
  }

  const root = add({ kind: "remark", name: "All", detail: "" }, null);
  const child = (parent, label) => parent.byLabel.get(label) ?? add(label, parent);
  const frames = [root];
  for (let place = 0; place < data.frames.length; place += 2) {
    const [caller, label] = [frames.at(-data.frames[place]), LABELS[data.frames[place + 1]]];
    // A run of library frames becomes the one through which it was entered.
    const isFolded = foldsLibraries && isLibrary(caller.label) && isLibrary(label);
    frames.push(isFolded || !showsFrames ? caller : child(caller, label));
  }
  const paths = [[]];
  for (let place = 0; place < data.work.length; place += 2) {
    paths.push([...paths.at(-data.work[place]), LABELS[data.work[place + 1]]]);
  }
  for (let place = 0; place < data.rows.length; place += 4) {
    const [frame, work, pass, value] = data.rows.slice(place, place + 4);
    const node = paths[work].reduce(child, frames[frame]);
    if (pass) node[PASSES[pass]] += value;
    if (side && side !== PASSES[pass]) continue;
    node.own += value;
    node.total += value;
  }
  for (const node of nodes.slice(1).reverse()) {
    for (const key of ["total", ...PASSES.slice(1)]) node.parent[key] += node[key];
  }
  const isShown = (node) => !side || node === root || node.total > 0;
  for (const node of nodes) {
    node.children = [...node.byLabel.values()].filter(isShown).sort((a, b) => b.total - a.total);
    let left = node.left;
    node.children.forEach((each, place) => {
      Object.assign(each, { left, place });
      left += each.total;
    });
  }
  return nodes.filter(isShown);
}

function enhanceFlameGraph(section) {
  const part = (selector) => section.querySelector(selector);
  const choices = JSON.parse(part("script").textContent);
  const [search, fold, layersOnly] = ["[type=search]", ".fold", ".layers-only"].map(part);
  const tree = document.createElement("div");
  const nodeOfTile = new WeakMap();
  let data, side, nodes, zoomed, current, tiles, matches;

  const amount = (value) => (data.weight === "memory" ? size : duration)(value);
  const figure = (value) => `${amount(value)} (${percent(value / nodes[0].total)})`;
  const sum = (some) => some.reduce((total, node) => total + node.total, 0);

  function description(node) {
    if (side) return `${fullName(node.label)}: ${changeOf(node)}`;
    const { label, forward, backward, children } = node;
    const blocks = label.kind === "layer" ? children.filter((each) => each.label.kind === "layer") : [];
    const parts = [`${blocks.length ? "All of " : ""}${fullName(label)}: ${figure(node.total)}`];
    if (data.weight === "operators" && children.length && forward + backward) {
      const scope = label.kind === "layer" ? "" : `in layers ${figure(forward + backward)}: `;
      parts.push(`${scope}forward ${amount(forward)}, backward ${amount(backward)}`);
    }
    if (blocks.length && (node.own || blocks.length < children.length)) {
      parts.push(`its own ${figure(Math.max(node.total - sum(blocks), 0))}`);
    }
    if (data.weight === "python" && isFrame(label)) parts.push(`itself ${figure(node.own)}`);
    return parts.join("; ");
  }

  function tileOf(node, left, width, pixels) {
    const tile = document.createElement("div");
    const { kind, name } = node.label;
    tile.className = side ? shadeOf(node) : kind;
    tile.classList.toggle("outside", node.depth < zoomed.depth);
    tile.classList.toggle("match", node.isMatch);
    tile.style.cssText = `--depth:${node.depth};left:${100 * left}%;width:${100 * width}%`;
    if (data.weight === "operators" && nodes[0].backward && kind === "layer") {
      tile.classList.add("passes");
      tile.style.setProperty("--forward", percent(1 - node.backward / node.total));
    }
    if (width * pixels >= LEAST_NAMED_TILE_PX) {
      const place = document.createElement("small");
      place.textContent = placeOf(node.label, width * pixels);
      tile.append(name, ...(isFrame(node.label) ? [" ", place] : []));
    }
    const text = description(node);
    setAttributes(tile, {
      role: "treeitem",
      tabindex: node === current ? 0 : -1,
      title: text,
      "aria-label": text,
      "aria-level": node.depth + 1,
      "aria-posinset": node.place + 1,
      "aria-setsize": node.parent?.children.length ?? 1,
    });
    nodeOfTile.set(tile, node);
    return tile;
  }

  function lineage(node) {
    const found = new Set();
    for (; node; node = node.parent) found.add(node);
    return found;
  }

  // Only what is wide enough to see gets a tile, and whatever the keys have led to.
  function draw() {
    const [pixels, hadFocus] = [tree.clientWidth, tree.contains(document.activeElement)];
    const [above, reached] = [lineage(zoomed.parent), lineage(current)];
    const fragment = document.createDocumentFragment();
    let rows = 0;
    tiles = new Map();
    for (const waiting = [nodes[0]]; waiting.length; ) {
      const node = waiting.pop();
      const isAbove = above.has(node);
      const width = isAbove || node === zoomed ? 1 : node.total / zoomed.total;
      if (width * pixels < LEAST_TILE_PX && !reached.has(node)) continue;
      const left = isAbove ? 0 : (node.left - zoomed.left) / zoomed.total;
      tiles.set(node, fragment.appendChild(tileOf(node, left, width, pixels)));
      rows = Math.max(rows, node.depth + 1);
      const shown = node.children.filter((each) => !isAbove || each === zoomed || above.has(each));
      for (const each of shown.reverse()) waiting.push(each);
    }
    tree.style.setProperty("--rows", rows);
    tree.replaceChildren(fragment);
    part(".zoom-out").hidden = zoomed === nodes[0];
    if (hadFocus) tiles.get(current).focus({ preventScroll: true });
  }

  function describe(node) {
    part("#flame-detail").textContent = description(node);
  }

  function moveTo(node) {
    tiles.get(current).tabIndex = -1;
    current = node;
    if (!lineage(node).has(zoomed) && !lineage(zoomed).has(node)) zoomed = nodes[0];
    if (!tiles.has(node)) draw();
    tiles.get(node).tabIndex = 0;
    describe(node);
  }

  function zoomTo(node, focused = node) {
    [zoomed, current] = [node, focused];
    draw();
    describe(current);
    tiles.get(current).focus({ preventScroll: true });
  }

  // A match inside another, as in a recursion, counts once.
  function find() {
    const words = search.value.split(/\s+/).filter(Boolean).map(matcher);
    const verdicts = new Map();
    let unseen = 0;
    for (const node of nodes) {
      const { label, parent } = node;
      if (!verdicts.has(label)) verdicts.set(label, words.every((word) => word(fullName(label))));
      node.isMatch = Boolean(words.length && parent && verdicts.get(label));
      node.isInMatch = node.isMatch || parent?.isInMatch;
      node.lacksNames = label.kind === "small" || parent?.lacksNames;
      if (node.lacksNames && !node.isInMatch) unseen += node.own;
    }
    matches = nodes.filter((node) => node.isMatch && !node.parent.isInMatch);
    matches.sort((a, b) => b.total - a.total);
    const found = matches.length ? `Matches: ${figure(sum(matches))}.` : "Nothing matches.";
    const share = unseen / nodes[0].total;
    const rest = share >= 0.0005 ? ` ${percent(share)} is in tiles too small to search.` : "";
    part("output").textContent = words.length ? found + rest : "";
    tree.classList.toggle("searched", words.length > 0);
    draw();
  }

  function rebuild() {
    data = choices[part(".weights :checked").value];
    side = part(".sides :checked")?.value;
    const missing = data.missing?.replace(/^./, (letter) => letter.toUpperCase());
    part(".caption").textContent = missing ? `${missing}.` : CAPTIONS[data.weight];
    for (const each of section.querySelectorAll(":scope > :not(header)")) each.hidden = Boolean(missing);
    if (missing) return;
    const has = (numbers, test) => numbers.some((number, place) => place % 2 && test(LABELS[number]));
    const hasLayers = has(data.work, (label) => label.kind !== "remark");
    layersOnly.parentNode.hidden = !hasLayers || !data.frames.length;
    const showsFrames = !(hasLayers && layersOnly.checked);
    fold.parentNode.hidden = !has(data.frames, isLibrary);
    fold.disabled = !showsFrames;
    nodes = flameNodes(data, fold.checked, showsFrames, side);
    zoomed = current = nodes[0];
    const kinds = new Set(nodes.map((node) => node.label.kind));
    for (const entry of side ? [] : part(".legend").children) {
      const isPass = entry.className === "passes";
      entry.hidden = isPass ? !(nodes[0].backward && kinds.has("layer")) : !kinds.has(entry.firstChild.className);
    }
    tree.setAttribute("aria-label", `Flame graph: ${data.title}`);
    find();
    describe(current);
  }

  function neighbour(node, step) {
    const isSibling = (each) => each.parent === node.parent && node.depth > zoomed.depth;
    const row = nodes.filter((each) => each.depth === node.depth && (tiles.has(each) || isSibling(each)));
    row.sort((a, b) => a.left - b.left);
    return row[row.indexOf(node) + step];
  }

  const moves = {
    ArrowUp: (node) => node.parent,
    ArrowDown: (node) => node.children.find((each) => tiles.has(each)) ?? node.children[0],
    ArrowLeft: (node) => neighbour(node, -1),
    ArrowRight: (node) => neighbour(node, 1),
    Home: () => nodes[0],
    End(node) {
      while (node.children.length) node = moves.ArrowDown(node);
      return node;
    },
  };

  tree.addEventListener("keydown", (event) => {
    if (event.altKey || event.metaKey || event.ctrlKey) return;
    if (event.key === "Enter" || event.key === " ") zoomTo(current);
    else if (event.key === "Escape") zoomTo(nodes[0], current);
    else if (event.key in moves) moveTo(moves[event.key](current) ?? current);
    else return;
    event.preventDefault();
    tiles.get(current).focus();
  });
  for (const [type, act] of [["click", zoomTo], ["mouseover", describe]]) {
    tree.addEventListener(type, ({ target }) => {
      const node = nodeOfTile.get(target.closest("[role=treeitem]"));
      if (node) act(node);
    });
  }
  tree.addEventListener("mouseleave", () => describe(current));
  // Enter goes through the matches, largest first, since one may be too narrow or too deep to see.
  search.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !matches.length) return;
    moveTo(matches[(matches.indexOf(current) + 1) % matches.length]);
    tiles.get(current).scrollIntoView({ block: "nearest" });
  });
  section.addEventListener("input", (event) => (event.target === search ? find() : rebuild()));
  part(".zoom-out").addEventListener("click", () => zoomTo(nodes[0], current));

  setAttributes(tree, { role: "tree", "aria-describedby": "flame-keys" });
  part(".flames").replaceChildren(tree);
  part(".weights").hidden = false;
  section.querySelectorAll("[type=radio]")[choices.findIndex((choice) => choice.rows)].checked = true;
  rebuild();
  // A phase's view is built before it is in the page, and has no width until then.
  let drawnWidth = tree.clientWidth;
  new ResizeObserver(() => {
    if (tree.clientWidth === drawnWidth || data.missing) return;
    drawnWidth = tree.clientWidth;
    requestAnimationFrame(draw);
  }).observe(tree);
}
