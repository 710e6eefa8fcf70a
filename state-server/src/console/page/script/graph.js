// The picture of a graph.

/** Labels are 13 px, so they never get smaller than 11. A wider graph scrolls. */
const SMALLEST_SCALE = 0.87;

/** @param {Box} box */
const isFieldBox = (box) => ["plain", "owned", "gather", "broken_field"].includes(box.shape);

/**
 * @param {Box} box
 * @param {(field: string) => void} [onField]
 */
function drawBox(box, onField) {
  const { x, y, width, height, shape } = box;
  const onclick = () => onField?.(box.lines[0]);
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onclick();
  };
  const rx = isFieldBox(box) ? 2 : shape === "node" ? 8 : height / 2;
  const labels = box.lines.map((line, at) => make("text", { x, y: y + 16 * (at - (box.lines.length - 1) / 2) }, line));
  const frame = make("rect", { x: x - width / 2, y: y - height / 2, width, height, rx });
  if (onField && isFieldBox(box) && !box.inner) return make("g", { class: shape, role: "button", tabindex: 0, onclick, onkeydown }, frame, labels);
  return make("g", { class: box.inner ? `${shape} inner` : shape }, frame, labels);
}

/**
 * Draws the graph, and returns a function that lights up a step in it.
 * @param {Element} parent It must be on show, since the drawing is measured.
 * @param {Picture | null} picture
 * @param {(field: string) => void} [onField]
 * @returns {(step: Step) => void}
 */
function drawGraph(parent, picture, onField) {
  if (!picture) {
    fill(parent, quiet("The graph is too large to draw here; use state-cli diagram."));
    return () => {};
  }
  const { boxes, lines } = picture;
  const drawnBoxes = boxes.map((box) => drawBox(box, onField));
  const drawnLines = lines.map(({ line, label, points }) => make("path", { class: line, d: `M${points.join("L")}` }, label && make("title", {}, label)));
  const arrow = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 9, markerHeight: 9, markerUnits: "userSpaceOnUse", orient: "auto" };
  const svg = make("svg", { role: "group", "aria-label": "The graph" }, make("marker", arrow, make("path", { d: "M0,0L8,4L0,8z" })), drawnLines, drawnBoxes);
  parent.replaceChildren(svg);
  const { x, y, width, height } = /** @type {SVGSVGElement} */ (svg).getBBox();
  svg.setAttribute("viewBox", `${x - 4} ${y - 4} ${width + 8} ${height + 8}`);
  Object.assign(svg.style, { width: "100%", maxWidth: `${width + 8}px`, minWidth: `${(width + 8) * SMALLEST_SCALE}px` });

  parent.scrollLeft = (parent.scrollWidth - parent.clientWidth) / 2;

  return (step) => {
    const ran = new Set(step.nodes);
    const wrote = new Set(step.effects.map((effect) => `${effect.node}\n${effect.field}`));
    const read = new Set(step.reads.flatMap(([node, names]) => names.map((name) => `${name}\n${node}`)));
    const went = new Set(step.routes.flatMap(({ node, to }) => (to.length ? to : ["END"]).map((next) => `${node}\n${next}`)));
    boxes.forEach((box, at) => {
      const active = isFieldBox(box) ? step.effects.some((effect) => effect.field === box.lines[0]) : ran.has(box.lines[0]);
      drawnBoxes[at].classList.toggle("active", active && !box.inner);
    });
    lines.forEach(({ from, to, line }, at) => {
      const pair = `${boxes[from].lines[0]}\n${boxes[to].lines[0]}`;
      const taken = line === "always" ? step.kind !== "open" && ran.has(boxes[from].lines[0]) : (line === "chosen" ? went : isFieldBox(boxes[from]) ? read : wrote).has(pair);
      drawnLines[at].classList.toggle("active", taken && !boxes[to].inner);
    });
  };
}
