// Two branches of a thread, side by side.

/**
 * The step in which each chosen branch ended when it was chosen. One that grows stays chosen.
 * @type {(number | undefined)[]}
 */
let compared = [];

/**
 * Two values of a field, less the items that both begin with.
 * @param {(Cells | undefined)[]} values
 */
function differences(values) {
  const [one, other] = values.map((value) => value?.items);
  if (!one || !other) return values.map((value) => (value ? code(flat(value)) : quiet("none")));
  const shared = one.findIndex((item, at) => at >= other.length || itemText(item) !== itemText(other[at]));
  const from = shared < 0 ? one.length : shared;
  return [one, other].map((items) => make("div", {}, from && quiet(`after ${from} in common`), items.length > from ? some(items.slice(from), 10, itemView, "div", "first") : make("div", {}, quiet("nothing more"))));
}

/** @param {Story} story */
function showBranches(story) {
  const heads = story.heads();
  byId("branches").hidden = heads.length < 2;
  if (heads.length < 2) return fill("branches");
  const path = (/** @type {Step} */ head) => story.lineage(story.indexOf(head.step), () => false);
  const sides = [0, 1].map((side) => heads.find((head) => head.step >= (compared[side] ?? Infinity)) ?? heads[heads.length - 2 + side]);
  const paths = sides.map(path);
  const common = paths[0].findLast((step, at) => step === paths[1][at]);
  const states = sides.map((head) => story.replay(story.indexOf(head.step)).state);

  /** @type {(side: number) => Element} */
  const chooser = (side) => {
    const options = heads.map((head) => make("option", { value: head.step, ...(head === sides[side] && { selected: "" }) }, `The branch that ends in step ${head.step}`));
    /** @param {{ target: HTMLSelectElement }} event */
    const onchange = ({ target }) => {
      compared[side] = Number(target.value);
      showBranches(story);
    };
    return make("select", { "aria-label": side ? "Second branch" : "First branch", onchange }, options);
  };
  /** @type {(steps: Step[]) => Child} */
  const ownSteps = (steps) => some(steps.filter((step) => step.step > (common?.step ?? -1)), 8, (step) => make("div", {}, stepLink(step.step), ` ${step.title}`), "div", "first");
  const fields = [...new Set(states.flatMap((state) => [...state.keys()]))].map((name) => ({ name, values: states.map((state) => state.get(name)) }));
  const differing = fields.filter(({ values: [one, other] }) => !one || !other || flat(one) !== flat(other));
  const rows = [[quiet("steps"), paths.map(ownSteps)], ...differing.map(({ name, values }) => [fieldLink(name), differences(values)])];
  fill(
    "branches",
    make("h2", {}, "Branches"),
    make("div", { class: "actions" }, chooser(0), "and", chooser(1), common ? make("span", {}, "part after ", stepLink(common.step)) : "have no step in common"),
    records(["", "First", "Second"], rows.map(([name, both]) => [name, .../** @type {Child[]} */ (both)]), true, "sides"),
    !differing.length && make("p", { class: "quiet" }, "Their states are the same."),
  );
}
