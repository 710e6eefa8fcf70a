// The steps of a thread, or of one subgraph call, and the states that they lead to.

/** The merge rules under which a write is the field's new value. */
const WHOLE = ["plain", "overwrite", "owned", "last_write_wins"];

/** @type {(item: Item) => string} */
const itemText = (item) => (typeof item === "string" ? item : [`${item.role}: ${item.text}`, ...item.notes].join(" "));

/** @type {(value: Cells) => Item[] | undefined} */
const partsOf = ({ items, entries }) => items ?? (entries && [...entries].map((entry) => entry.join(":")));

/** @type {(value: Cells) => string} */
function flat(value) {
  const parts = partsOf(value)?.map(itemText).join(",");
  return value.text ?? (value.items ? `[${parts}]` : `{${parts}}`);
}

/**
 * The message that a write adds or replaces, if it is one.
 * @param {Effect} effect
 */
function saidIn({ op }) {
  const item = op.append ?? op.replace?.[1];
  return typeof item === "object" ? item : undefined;
}

class Story {
  /**
   * @param {Step[]} steps
   * @param {Graph} graph
   * @param {Question[]} questions
   */
  constructor(steps, graph, questions) {
    this.steps = steps;
    this.graph = graph;
    this.questions = questions;
    this.fields = new Map(graph.fields.map((field) => [field.name, field]));
  }

  /** @param {number} step */
  indexOf(step) {
    return step - this.steps[0].step;
  }

  /** @param {string} field */
  isWhole(field) {
    return WHOLE.includes(this.fields.get(field)?.merge ?? "");
  }

  /**
   * The steps that led to this one, oldest first, as far back as one that `isStart` holds of.
   * @param {number} index
   * @param {(step: Step) => unknown} isStart
   */
  lineage(index, isStart) {
    const path = [];
    for (let step = this.steps[index]; step; step = this.steps[this.indexOf(step.parent ?? -1)]) {
      path.push(step);
      if (isStart(step)) break;
    }
    return path.reverse();
  }

  /**
   * The state after a step, and the value that each of its writes replaced.
   * @param {number} index
   */
  replay(index) {
    /** @type {Map<string, Value>} */
    const state = new Map();
    /** @type {Map<Effect, Item | undefined>} */
    const replaced = new Map();
    /** @type {(cells: Cells) => Value} */
    const copy = ({ text, items, entries }) => ({ text, items: items && [...items], entries: entries && new Map(entries) });
    for (const step of this.lineage(index, (step) => step.base)) {
      for (const [name, cells] of step.base ?? []) state.set(name, copy(cells));
      for (const effect of step.effects) {
        const { op } = effect;
        const value = state.get(effect.field);
        if (op.set) state.set(effect.field, copy(op.set));
        if (op.set && value && step === this.steps[index] && !effect.clears) replaced.set(effect, flat(value));
        if (op.append) value?.items?.push(op.append);
        if (op.put) replaced.set(effect, value?.entries?.get(op.put[0]));
        if (op.put) value?.entries?.set(...op.put);
        if (op.removeKey) replaced.set(effect, value?.entries?.get(op.removeKey));
        if (op.removeKey) value?.entries?.delete(op.removeKey);
        if (op.removeItem && value?.items) value.items = value.items.filter((item) => item !== op.removeItem);
        if (op.replace) replaced.set(effect, value?.items?.splice(op.replace[0], 1, op.replace[1])[0]);
        if (op.remove !== undefined) replaced.set(effect, value?.items?.splice(op.remove, 1)[0]);
      }
    }
    return { state, replaced };
  }

  /** @returns {Write[]} */
  writesOf(steps = this.steps) {
    return steps.flatMap((step) => step.effects.map((effect) => ({ step: step.step, effect })));
  }

  /** The last step of each branch, oldest first. */
  heads() {
    const parents = new Set(this.steps.map((step) => step.parent));
    return this.steps.filter((step) => !parents.has(step.step));
  }
}
