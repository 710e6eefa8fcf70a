// Checks the files that browser.rs leaves in a folder: browser.cjs CHROMIUM FOLDER
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

const [executablePath, folder] = process.argv.slice(2);
const NAMES = ["end", 'say "hi" <b>&amp; #1; a\\N', "`*x*` [é] {y} | %% -->", "error: parallel_writers"];

(async () => {
  const browser = await chromium.launch({ executablePath, args: ["--disable-background-networking", "--disable-quic"] });
  const page = await browser.newPage({ viewport: { width: 1180, height: 860 } });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => request.url().startsWith("file:") || faults.push(request.url()));
  const shoot = (name) => page.screenshot({ path: `${folder}/${name}.png`, fullPage: true });
  const shows = async (selector, pattern) => assert.match(await page.innerText(selector), pattern);
  const open = async (name) => {
    await page.goto(pathToFileURL(`${folder}/${name}.html`).href);
    assert.equal(await page.title(), name);
    assert.equal(await page.locator("img").count(), 0);
    await shoot(name);
  };

  await open("release");
  await shows("#decided", /decision by writer, its only writer, in step 2\s+"roll_back"/);
  await shows("#evidence", /changelog.*roll_back.*metrics.*hold.*tests.*ship/s);
  await page.keyboard.press("ArrowLeft");
  await shows("#step", /Step 1: changelog, metrics, tests/);
  await shows("#decided", /Nothing yet/);
  assert.equal(await page.locator("svg g.node.active").count(), 3);
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await shows("#blame", /Every write to folder.*step 0\s+START/s);
  await page.keyboard.press("Escape");
  await page.locator("svg g.owned", { hasText: "decision" }).press("Enter");
  await page.getByRole("button", { name: "step 2" }).click();
  await shows("#step", /Step 2: writer.*set "roll_back"\s+was null/s);
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);

  await open("unreadable");
  await shows("#evidence", /findings is incomplete:.*cannot read metrics.json/s);
  await page.emulateMedia({ colorScheme: "light" });
  await open("pay");
  await shows("#evidence", /approved by ana.*18446744073709551615.*<\/script><img.*redeemed by pay/s);
  await open("ask");
  await shows("#step", /waiting for an answer.*How many/s);
  await open("clash");
  await shows("#decided", /conflict step 1: `a` and `b` both wrote `laps`/);
  await open("drop");
  await shows("#step", /set "a".*Dropped.*set "b"/s);
  await open("lap");
  await page.selectOption("#timeline", { index: 1234 });
  await shows("#state", /laps\s+overwrite\s+1234.*"lap 1234"\s+status/s);
  await shows("#step", /lap went on to lap/);
  await page.locator("#state").getByRole("button", { name: "laps" }).click();
  await shows("#blame", /show the 1900 before these.*step 2000/s);

  await open("nested");
  await shows("#step", /Subgraph 3\/pay\/diary \(2 steps, open/);
  await page.selectOption("#timeline", { index: 1 });
  await page.click("#step summary");
  await shows("#step", /pay read status.*step 0\s+START\s+log\s+append "<\/script>.*step 1\s+count\s+laps\s+set 1/s);
  await shows("#evidence", /^read\s+status\s+"new"\s*$/);
  await shoot("nested");

  const hasNames = (text) => NAMES.forEach((name) => assert.ok(text.replaceAll("\u00a0", " ").includes(name), `${name} is not in ${text}`));
  await page.goto(pathToFileURL(`${folder}/broken.dot.svg`).href);
  hasNames(await page.evaluate(() => document.documentElement.textContent));
  await page.goto("about:blank");
  await page.addScriptTag({ path: require.resolve("mermaid/dist/mermaid.min.js") });
  const render = async (source) => (document.body.innerHTML = (await mermaid.render("diagram", source)).svg);
  await page.evaluate(render, fs.readFileSync(`${folder}/broken.mmd`, "utf8"));
  hasNames(await page.innerText("body"));
  await shoot("broken.mmd");
  await page.evaluate(render, fs.readFileSync(`${folder}/nested.mmd`, "utf8"));
  await shows("body", /Desk.*calls/s);
  await page.evaluate(render, fs.readFileSync(`${folder}/wide.mmd`, "utf8"));
  await shows("body", /Reads and writes are left out/);

  assert.deepEqual(faults, []);
  await browser.close();
})().catch((error) => {
  console.error(error);
  process.exit(1);
});
