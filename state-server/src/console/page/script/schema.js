// What a JSON Schema asks of a value. Numbers are kept as their text, since JavaScript would round a large one.

/** How many references in a row are followed. A schema could refer to itself. */
const MAX_REFERENCES = 16;

/** @type {(text: string) => any} */
const parseExactly = (text) => JSON.parse(text, (_, value, /** @type {any} */ context = {}) => (typeof value === "number" ? JSON.rawJSON(context.source) : value));

/** @param {unknown} value */
const typeOf = (value) => (value === null ? "null" : JSON.isRawJSON(value) ? "number" : Array.isArray(value) ? "array" : typeof value);

/** @type {(one: unknown, other: unknown) => boolean} */
const isSameJson = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/**
 * The schema with its references followed, and with `null` as a flag and not as an alternative.
 * @param {Schema | boolean | undefined | null} given
 * @param {Schema} root
 * @returns {Schema}
 */
function simplified(given, root, depth = 0) {
  if (typeof given !== "object" || !given || depth > MAX_REFERENCES) return {};
  const { $ref, allOf, anyOf, oneOf, ...own } = given;
  const steps = $ref?.startsWith("#") ? $ref.split("/").slice(1).map((step) => decodeURIComponent(step).replaceAll("~1", "/").replaceAll("~0", "~")) : undefined;
  const referred = steps?.reduce((/** @type {any} */ part, step) => part?.[step], root);
  const all = (anyOf ?? oneOf)?.map((variant) => simplified(variant, root, depth + 1));
  const variants = all?.filter((variant) => variant.type !== "null").flatMap((variant) => variant.enum?.map((value) => ({ ...variant, enum: undefined, const: value })) ?? [variant]);
  const parts = [referred, ...(allOf ?? [])].map((part) => simplified(part, root, depth + 1));
  /** @type {Schema} */
  const schema = Object.assign({}, ...parts, variants?.length === 1 ? variants[0] : variants && { variants }, own);
  schema.properties &&= Object.assign({}, ...parts.map((part) => part.properties), schema.properties);
  const types = [schema.type ?? []].flat();
  const others = types.filter((type) => type !== "null");
  if (others.length) schema.type = others.length === 1 ? others[0] : undefined;
  schema.nullable ||= (others.length > 0 && others.length < types.length) || all?.some((variant) => variant.type === "null") || schema.enum?.includes(null);
  if (schema.variants?.every((variant) => "const" in variant)) return { ...schema, variants: undefined, enum: schema.variants.map((variant) => variant.const) };
  return schema;
}

/**
 * Whether a value has the shape of this one of several alternatives.
 * @param {any} value
 * @param {Schema} variant
 */
function isOfVariant(value, variant) {
  if ("const" in variant) return isSameJson(value, variant.const);
  const tags = Object.entries(variant.properties ?? {}).filter(([, property]) => property.const !== undefined);
  const type = variant.type === "integer" ? "number" : variant.type;
  return type === typeOf(value) && (variant.required ?? []).every((name) => name in value) && tags.every(([name, tag]) => isSameJson(value[name], tag.const));
}

/** @param {Schema} variant */
function nameOfVariant(variant) {
  const tag = Object.values(variant.properties ?? {}).find((property) => property.const !== undefined);
  return String(variant.title ?? variant.const ?? tag?.const ?? variant.required?.join(", ") ?? variant.type ?? "other");
}

/**
 * The JSON of a number as it was typed, or what is wrong with it.
 * @param {string} typed
 * @param {Schema} schema
 * @returns {{ json?: string, fault?: string }}
 */
function numberIn(typed, schema) {
  const [text, isWhole] = [typed.trim().replace(/^\+/, "").replace(/^−/, "-"), schema.type === "integer"];
  if (/\d[,\s']\d/.test(text)) return { fault: `write it with no commas or spaces${isWhole ? "" : ", and with a point before its decimals"}` };
  if (!(isWhole ? /^-?\d+$/ : /^-?(\d+|\d*\.\d+)(e[+-]?\d+)?$/i).test(text) || !Number.isFinite(Number(text))) return { fault: isWhole ? "it must be a whole number" : "it must be a number" };
  const json = isWhole ? `${BigInt(text)}` : text.replace(/^(-?)0*(?=\d)/, "$1").replace(/^(-?)\./, "$10.");
  const [, unsigned, bits] = /^(u?)int(\d+)$/.exec(schema.format ?? "") ?? [];
  const room = bits ? 2n ** BigInt(Number(bits) - (unsigned ? 0 : 1)) : undefined;
  const [value, least, most] = [isWhole ? BigInt(json) : Number(json), schema.minimum ?? (room && (unsigned ? 0 : -room)), schema.maximum ?? (room && room - 1n)];
  if (least !== undefined && value < least) return { fault: `it must be at least ${least}` };
  if (most !== undefined && value > most) return { fault: `it must be at most ${most}` };
  if (value <= (schema.exclusiveMinimum ?? -Infinity)) return { fault: `it must be more than ${schema.exclusiveMinimum}` };
  if (value >= (schema.exclusiveMaximum ?? Infinity)) return { fault: `it must be less than ${schema.exclusiveMaximum}` };
  return { json };
}

/**
 * @param {string} text
 * @param {Schema} schema
 */
function faultOfText(text, { minLength = 0, maxLength = Infinity, pattern }) {
  const { length } = [...text];
  if (length < minLength) return `it needs at least ${minLength} characters`;
  if (length > maxLength) return `it may have at most ${maxLength} characters`;
  try {
    return pattern && !new RegExp(pattern, "u").test(text) ? `it must match ${pattern}` : undefined;
  } catch {
    // The pattern is in another dialect, so the node will be the one to judge.
    return undefined;
  }
}
