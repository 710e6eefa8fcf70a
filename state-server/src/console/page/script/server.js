// Talks to the server. Paths are relative, since the server may be mounted anywhere.

/** How long the server has to answer, in milliseconds. */
const ANSWER_WITHIN = 20_000;

class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @returns {Record<string, string>} */
function credentials() {
  const token = sessionStorage.getItem("token");
  return token ? { authorization: `Bearer ${token}` } : {};
}

/**
 * A GET or, with a body, a POST. With a key, a repeat of the request does nothing more.
 * @param {string} path
 * @param {unknown} [body]
 * @param {string} [key]
 */
async function request(path, body, key) {
  const headers = { "content-type": "application/json", ...credentials(), ...(key && { "idempotency-key": key }) };
  const sent = fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), cache: "no-store", signal: AbortSignal.timeout(ANSWER_WITHIN) });
  const response = await sent.catch(() => Promise.reject(new Error("The server does not answer.")));
  const reply = await response.json().catch(() => undefined);
  if (response.ok && reply) return reply;
  // A proxy's own page says nothing of what the server has done.
  if (response.status !== 401 && !reply?.detail) throw new Error(`No reply of the server's came through, only the status ${response.status}.`);
  throw new Refused(response.status, reply?.detail ?? "The token was refused.");
}

/** @type {(path: string, body?: unknown) => Promise<any>} */
const ask = (path, body) => request(`console/api/${path}`, body);

/** @param {string} thread */
const threadPath = (thread) => `threads/${encodeURIComponent(thread)}`;

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** `randomUUID` is missing on a page that is not served over TLS. */
const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Does what a button is for, with its controls off meanwhile, and says in `news` if that fails.
 * @param {Element} controls
 * @param {Element} news
 * @param {() => Promise<unknown>} act
 */
async function attempt(controls, news, act) {
  const focused = /** @type {HTMLElement | null} */ (document.activeElement);
  controls.toggleAttribute("disabled", true);
  fill(news);
  /** @type {unknown} */
  const failure = await act().then(() => undefined, (error) => error);
  controls.toggleAttribute("disabled", false);
  if (failure instanceof Misfit) failure.control.focus();
  else if (document.activeElement === document.body) focused?.focus({ preventScroll: true });
  const head = failure instanceof Misfit ? "Not sent:" : failure instanceof Refused && failure.status < 500 ? "Not stored:" : "It may not have been stored:";
  if (failure) fill(news, notice("bad", head, messageOf(failure)));
}

/**
 * A form with one button. Its key stays the same until the server has taken or refused it.
 * @param {string} verb
 * @param {Child} fields
 * @param {(key: string) => Promise<unknown>} act
 */
function actionForm(verb, fields, act, style = "primary") {
  const [controls, news] = [make("fieldset", {}, fields, make("div", { class: "actions" }, make("button", { class: style }, verb))), make("div", { role: "status" })];
  let key = randomKey();
  const send = async () => {
    await act(key).catch((error) => {
      if (error instanceof Refused && error.status < 500) key = randomKey();
      throw error;
    });
    key = randomKey();
  };
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(controls, news, send);
  };
  return /** @type {HTMLFormElement} */ (make("form", { onsubmit }, controls, news));
}
