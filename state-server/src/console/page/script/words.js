// Times, counts and states, as every view words them.

/** @type {Record<string, string>} */
const TONES = { queued: "info", running: "info", waiting: "warn", stuck: "bad", failed: "bad", done: "good", cancelled: "plain", "given up": "bad", new: "plain" };

const LOCAL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** The latest time that a `Date` can hold. */
const LAST_TIME = 8.64e15;

/** @param {number} time */
function localTime(time) {
  const date = new Date(Math.min(time, LAST_TIME));
  return make("time", { datetime: date.toISOString(), title: date.toString() }, LOCAL.format(date));
}

/** @param {number} time */
function age(time) {
  const seconds = Math.max(0, (Date.now() - time) / 1000);
  /** @type {[Intl.RelativeTimeFormatUnit, number][]} */
  const units = [["day", 86400], ["hour", 3600], ["minute", 60]];
  const unit = units.find(([, size]) => seconds >= size);
  return unit ? new Intl.RelativeTimeFormat("en").format(-Math.floor(seconds / unit[1]), unit[0]) : "just now";
}

/** @param {Count} count */
const countOf = ({ count, orMore }) => `${count.toLocaleString()}${orMore ? "+" : ""}`;

/** @param {Standing} standing */
const stateBadge = ({ state }) => badge(TONES[state], state);

/** @type {(standing: Standing) => Child} */
const reasonView = ({ reason, until }) => [reason && clipped(reason, "span"), until && [reason ? ", until " : "until ", localTime(until)]];

/** @type {(parts: Child[]) => Child} */
const dotted = (parts) => parts.filter(Boolean).map((part, at) => [at && " · ", part]);
