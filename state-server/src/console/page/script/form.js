// Fields, choices and switches for a value, from its schema or else from the value that it starts with.

/** What has been entered does not fit. */
class Misfit extends Error {
  /**
   * @param {{ label: string }} spot
   * @param {HTMLElement} control
   * @param {string} fault
   */
  constructor({ label }, control, fault) {
    super(`${label}: ${fault}.`);
    this.control = control;
    control.setAttribute("aria-invalid", "true");
    control.addEventListener("input", () => control.removeAttribute("aria-invalid"), { once: true });
  }
}

/** @type {(spot: Spot) => Child} */
const nameView = ({ label, schema, isOptional }) => [make("span", { class: "name" }, label), quiet(isOptional && " optional", schema.description && ` · ${schema.description}`)];

/** @type {(spot: Spot, control: Element) => Element} */
const labelled = (spot, control) => make("label", { class: "field" }, nameView(spot), control);

/** @type {(spot: Spot, ...parts: Child[]) => Element} */
const grouped = (spot, ...parts) => (spot.isWhole ? make("div", {}, parts) : make("fieldset", { class: "field" }, make("legend", {}, nameView(spot)), parts));

/** @type {(name: Child, isOn: boolean) => [Element, HTMLInputElement]} */
function switchView(name, isOn) {
  const input = /** @type {HTMLInputElement} */ (make("input", { type: "checkbox", role: "switch", ...(isOn && { checked: "" }) }));
  return [make("label", { class: "switch" }, input, make("span", {}, name)), input];
}

/**
 * @param {Spot} spot
 * @param {string} start
 * @param {(text: string, control: HTMLElement) => unknown} read
 * @returns {Widget}
 */
function typedField(spot, start, read, isLong = false) {
  const control = /** @type {HTMLInputElement} */ (isLong ? make("textarea", { rows: 3 }) : make("input", { autocomplete: "off" }));
  control.value = start;
  const isEmpty = () => !control.value.trim();
  return { element: labelled(spot, control), isEmpty, read: () => (isEmpty() && !start ? raise(spot, control, "fill this in") : read(control.value, control)) };
}

/** @type {(spot: { label: string }, control: HTMLElement, fault: string) => never} */
function raise(spot, control, fault) {
  throw new Misfit(spot, control, fault);
}

/** @type {(spot: Spot) => Widget} */
function textField(spot) {
  const start = spot.start ?? "";
  /** @type {(text: string, control: HTMLElement) => string} */
  const read = (text, control) => {
    const fault = faultOfText(text, spot.schema);
    return fault ? raise(spot, control, fault) : text;
  };
  return typedField(spot, start, read, /[\r\n]/.test(start) || start.length > 60);
}

/** @type {(spot: Spot) => Widget} */
function numberField(spot) {
  return typedField(spot, JSON.stringify(spot.start) ?? "", (text, control) => {
    const { json, fault } = numberIn(text, spot.schema);
    return json ? JSON.rawJSON(json) : raise(spot, control, fault ?? "");
  });
}

/**
 * For a value of which nothing is known.
 * @type {(spot: Spot) => Widget}
 */
function anyField(spot) {
  const [toggle, isJson] = switchView("This is JSON", spot.start !== undefined || spot.schema.type !== undefined);
  /** @type {(text: string, control: HTMLElement) => unknown} */
  const read = (text, control) => {
    try {
      return isJson.checked ? parseExactly(text) : text;
    } catch {
      return raise(spot, control, "that is not JSON");
    }
  };
  const field = typedField(spot, JSON.stringify(spot.start, null, 2) ?? "", read, true);
  return { ...field, element: make("div", {}, field.element, toggle) };
}

/** @type {(spot: Spot, names: string[], chosen: number) => [HTMLSelectElement, () => number]} */
function chooser(spot, names, chosen) {
  const select = /** @type {HTMLSelectElement} */ (make("select", {}, ["", ...names].map((name) => make("option", {}, name))));
  select.selectedIndex = chosen + 1;
  return [select, () => (select.selectedIndex ? select.selectedIndex - 1 : raise(spot, select, "choose one"))];
}

/** @type {(spot: Spot, values: unknown[]) => Widget} */
function choiceField(spot, values) {
  const names = values.map((value) => (typeof value === "boolean" ? (value ? "yes" : "no") : typeof value === "string" ? value : JSON.stringify(value)));
  const [select, chosen] = chooser(spot, names, values.findIndex((value) => isSameJson(value, spot.start)));
  return { element: labelled(spot, select), isEmpty: () => !select.selectedIndex, read: () => values[chosen()] };
}

/** @type {(spot: Spot, variants: Schema[]) => Widget} */
function variantField(spot, variants) {
  const first = spot.start === undefined ? -1 : variants.findIndex((variant) => isOfVariant(spot.start, variant));
  const [[select, chosen], slot] = [chooser(spot, variants.map(nameOfVariant), first), make("div", {})];
  /** @type {Widget | undefined} */
  let inner;
  const show = () => {
    const at = select.selectedIndex - 1;
    inner = at < 0 ? undefined : widgetFor({ root: spot.root, schema: variants[at], label: nameOfVariant(variants[at]), start: at === first ? spot.start : undefined, isWhole: true });
    slot.replaceChildren(...nodesOf(inner?.element));
  };
  select.onchange = show;
  show();
  return { element: make("div", {}, labelled(spot, select), slot), isEmpty: () => !inner, read: () => (chosen(), inner?.read()) };
}

/**
 * Keys that the value has and the schema lacks get fields too, so that an edit drops none.
 * @type {(spot: Spot) => Widget}
 */
function objectField(spot) {
  const [{ properties = {}, required = [], additionalProperties }, start] = [spot.schema, new Map(Object.entries(spot.start ?? {}))];
  const fields = [...new Set([...Object.keys(properties), ...start.keys()])].map((name) => {
    const schema = Object.hasOwn(properties, name) ? properties[name] : additionalProperties;
    return /** @type {const} */ ([name, field(schema, spot.root, name, start.get(name), Object.hasOwn(properties, name) && !required.includes(name))]);
  });
  const read = () => Object.fromEntries(fields.map(([name, own]) => [name, own.read()]).filter(([, value]) => value !== undefined));
  return { element: grouped(spot, fields.map(([, own]) => own.element)), read };
}

/** @type {(spot: Spot) => Widget} */
function listField(spot) {
  const { items, prefixItems, minItems = 0, maxItems = Infinity } = spot.schema;
  /** @type {Set<Field>} */
  const fields = new Set();
  const list = make("div", {});
  const changed = () => list.dispatchEvent(new Event("input", { bubbles: true }));
  /** @type {(start: unknown, at: number) => Element} */
  const add = (start, at) => {
    const own = field(prefixItems?.[at] ?? items, spot.root, `${spot.label} ${at + 1}`, start);
    const remove = () => {
      fields.delete(own);
      line.remove();
      more.focus();
      changed();
    };
    const line = make("div", {}, own.element, !prefixItems && link("Remove", remove));
    fields.add(own);
    return list.appendChild(line);
  };
  let count = Math.max(spot.start?.length ?? (spot.isOptional ? 0 : minItems), prefixItems?.length ?? 0);
  Array.from({ length: count }, (_, at) => add(spot.start?.[at], at));
  const addOne = () => {
    /** @type {HTMLElement | null} */ (add(undefined, count++).querySelector("input, select, textarea"))?.focus();
    changed();
  };
  const more = /** @type {HTMLElement} */ (button(`Add to ${spot.label}`, addOne));
  const read = () => {
    if (fields.size < minItems) raise(spot, more, `it needs at least ${minItems}`);
    if (fields.size > maxItems) raise(spot, more, `it may have at most ${maxItems}`);
    return [...fields].map((own) => own.read());
  };
  return { element: grouped(spot, list, !prefixItems && make("div", { class: "actions" }, more)), isEmpty: prefixItems ? undefined : () => !fields.size && !spot.start, read };
}

/** @type {(spot: Spot) => Widget} */
function widgetFor(spot) {
  const { schema, start } = spot;
  if ("const" in schema) return { element: make("div", {}), read: () => schema.const };
  if (schema.enum) return choiceField(spot, schema.enum.filter((value) => value !== null));
  if (schema.variants) return variantField(spot, schema.variants);
  const type = schema.type ?? (schema.properties ? "object" : typeOf(start));
  if (start !== undefined && typeOf(start) !== (type === "integer" ? "number" : type)) return anyField(spot);
  if (type === "string") return textField(spot);
  if (type === "integer" || type === "number") return numberField(spot);
  if (type === "array") return listField(spot);
  if (type === "object" && (schema.properties || (start && !schema.additionalProperties))) return objectField(spot);
  if (type !== "boolean") return anyField(spot);
  // A switch has no way to say nothing.
  if (spot.isOptional) return choiceField(spot, [true, false]);
  const [element, input] = switchView(nameView(spot), start === true);
  return { element, read: () => input.checked };
}

/**
 * A group that may be left out is made only once it is wanted, since a type may contain itself.
 * @type {(spot: Spot) => Widget}
 */
function optionalGroup(spot) {
  const [[toggle, isOn], slot] = [switchView(nameView(spot), spot.start !== undefined), make("div", { class: "field" })];
  /** @type {Widget | undefined} */
  let inner;
  isOn.onchange = () => {
    inner = isOn.checked ? widgetFor({ ...spot, isOptional: false, isWhole: true }) : undefined;
    slot.replaceChildren(...nodesOf(inner?.element));
  };
  isOn.dispatchEvent(new Event("change"));
  return { element: make("div", {}, toggle, slot), isEmpty: () => !inner, read: () => inner?.read() };
}

/**
 * What nobody has touched is read back exactly as it came. What may be absent, and is empty, is read as `undefined`.
 * @param {Schema | boolean | undefined | null} given
 * @param {Schema} root
 * @param {string} label
 * @param {any} [start]
 * @returns {Field}
 */
function field(given, root, label, start, mayBeAbsent = false, isWhole = false) {
  const schema = simplified(given, root);
  const spot = { schema, root, label, start: start ?? undefined, isOptional: mayBeAbsent || !!schema.nullable, isWhole };
  const widget = spot.isOptional && (schema.properties || schema.prefixItems) ? optionalGroup(spot) : widgetFor(spot);
  let isTouched = false;
  widget.element.addEventListener("input", () => (isTouched = true));
  const read = () => {
    if (!isTouched && start !== undefined) return start;
    if (!spot.isOptional || !widget.isEmpty?.()) return widget.read();
    if (schema.nullable && (!mayBeAbsent || start !== undefined)) return null;
    // A text that was there and has been emptied is an empty text, and not the default.
    return typeof start === "string" && !schema.enum ? widget.read() : undefined;
  };
  return { element: widget.element, read, isTouched: () => isTouched };
}

/** @type {(schema: Schema | null | undefined, label: string, start?: unknown) => Field} */
const formFor = (schema, label, start) => field(schema, schema ?? {}, label, start, false, true);
