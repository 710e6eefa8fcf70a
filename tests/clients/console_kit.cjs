// Runs a test of the console in two settings, which between them have each store, each kind of input and a path prefix.
const { randomUUID } = require("node:crypto");
const fs = require("node:fs");
const os = require("node:os");
const { test } = require("node:test");
const { browser, serve, shows } = require("./kit.cjs");

async function tabTo(target) {
  const page = target.page();
  await target.click({ trial: true });
  for (let presses = 0; !(await target.evaluate((element) => element === document.activeElement)); presses++) {
    if (presses > 300) throw new Error(`the keyboard does not reach ${target}`);
    await page.keyboard.press("Tab");
  }
}

const KEYBOARD = {
  screen: { timezoneId: "Asia/Tokyo", locale: "en-GB" },
  async press(target) {
    await tabTo(target);
    await target.page().keyboard.press((await target.getAttribute("type")) === "checkbox" ? "Space" : "Enter");
  },
  async type(target, text) {
    await tabTo(target);
    await target.page().keyboard.press("ControlOrMeta+a");
    await target.page().keyboard.type(text);
  },
  async choose(target, label) {
    await tabTo(target);
    await target.page().keyboard.type(label);
  },
};

const TOUCH = {
  screen: { ...KEYBOARD.screen, viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true, colorScheme: "dark" },
  press: (target) => target.tap(),
  type: (target, text) => target.tap().then(() => target.fill(text)),
  choose: (target, label) => target.selectOption({ label }),
};

function sqlite(t) {
  const folder = fs.mkdtempSync(`${os.tmpdir()}/office-`);
  t.after(() => fs.rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return `${folder}/office.db`;
}

const SETTINGS = [
  { name: "by keyboard, on SQLite", hands: KEYBOARD, store: sqlite, prefix: "" },
  { name: "by touch, on Postgres, behind a prefix", hands: TOUCH, store: () => `${process.env.TEST_POSTGRES}&schema=t${randomUUID().replaceAll("-", "")}`, prefix: "/team/agents" },
];

/** The graphs and the people are those of `state-server/tests/office`. */
function inEachSetting(title, body) {
  for (const { name, hands, store, prefix } of SETTINGS) {
    test(`${title}, ${name}`, async (t) => {
      const url = (await serve(t, process.env.TEST_OFFICE, [store(t), prefix])) + prefix;
      const open = await browser(t);
      const post = async (path, sent, by = "bo") => {
        const response = await fetch(url + path, { method: "POST", headers: { authorization: `Bearer ${by}` }, body: JSON.stringify(sent) });
        if (!response.ok) throw new Error(await response.text());
        return response.json();
      };
      const begin = async (graph, input, { metadata, wait = "/wait" } = {}) => {
        const { thread_id } = await post("/threads", { metadata });
        await post(`/threads/${thread_id}/runs${wait}`, { assistant_id: graph, input });
        return thread_id;
      };
      const signIn = async (own, token, hash = "") => {
        const page = await open(`${url}/console${hash}`, hands.screen);
        own.after(() => page.close());
        await page.getByLabel("Token").fill(token);
        await page.keyboard.press("Enter");
        await shows(page, "#me", `${token} · acme`);
        return page;
      };
      const press = (within, name, role = "button") => hands.press(within.getByRole(role, { name, exact: true }));
      /** Checks that the page fits its screen and, with `PAGES` set, saves its picture there. */
      const look = async (page, picture) => {
        if (await page.evaluate(() => document.documentElement.scrollWidth > screen.width)) throw new Error(`${picture} is wider than its screen`);
        if (!process.env.PAGES) return;
        await page.waitForFunction(() => !document.querySelector("[aria-disabled], fieldset:disabled"));
        await page.screenshot({ path: `${process.env.PAGES}/${picture}-${hands === TOUCH ? "phone" : "desktop"}.png`, fullPage: true });
      };
      await body(t, { url, post, begin, signIn, press, look, hands });
    });
  }
}

module.exports = { inEachSetting };
