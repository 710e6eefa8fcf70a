// Checks the files that browser.rs leaves in a folder: browser.cjs CHROMIUM FOLDER STATE_CLI
const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

const [executablePath, folder, cli] = process.argv.slice(2);
const NAMES = ["end", 'say "hi" <b>&amp; #1; a\\N', "`*x*` [é] {y} | %% -->", "error: parallel_writers"];

(async () => {
  const browser = await chromium.launch({ executablePath, args: ["--disable-background-networking", "--disable-quic"] });
  const page = await browser.newPage({ viewport: { width: 1180, height: 860 } });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => request.url().startsWith("file:") || faults.push(request.url()));
  const shoot = (name) => page.screenshot({ path: `${folder}/${name}.png`, fullPage: true });
  const shows = async (selector, pattern) => assert.match(await page.innerText(selector), pattern);
  const focused = () => page.evaluate(() => document.activeElement.id);
  const run = (command) => execSync(command, { cwd: folder, env: { PATH: `${path.dirname(cli)}:${process.env.PATH}` } });
  const open = async (name, title = name) => {
    await page.goto(pathToFileURL(`${folder}/${name}.html`).href);
    assert.equal(await page.title(), title);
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
  await page.locator("#state").getByRole("button", { name: "folder" }).press("Enter");
  await shows("#dialog", /Every write to folder.*step 0\s+START/s);
  await page.keyboard.press("Escape");
  await page.locator("svg g.owned", { hasText: "decision" }).press("Enter");
  await page.getByRole("button", { name: "step 2" }).click();
  await shows("#step", /Step 2: writer.*set "roll_back"\s+was null/s);
  assert.equal(await focused(), "step-title");
  const graph = await page.locator("#graph").evaluate((graph) => {
    const svg = graph.firstChild;
    return { hidden: graph.scrollWidth - graph.clientWidth, label: 13 * svg.getScreenCTM().a };
  });
  assert.ok(graph.hidden === 0 && graph.label >= 11, JSON.stringify(graph));
  for (const width of [390, 1180]) {
    await page.setViewportSize({ width, height: 860 });
    await page.mouse.wheel(0, 400);
    const places = new Set();
    for (const button of ["#previous", "#previous", "#next", "#next"]) {
      await page.click(button);
      places.add(JSON.stringify(await page.locator("#next").boundingBox()));
    }
    assert.equal(places.size, 1);
    assert.ok((await page.locator("#state td:last-child").first().boundingBox()).width > width * 0.6);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    await shoot(`release-${width}`);
  }
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);

  await open("unreadable");
  await shows("#evidence", /findings is incomplete:.*cannot read metrics.json/s);
  await page.emulateMedia({ colorScheme: "light" });
  await open("pay");
  await shows("#evidence", /approved by ana.*18446744073709551615.*<\/script><img.*the call returned.*sent once/s);
  await open("ask");
  await shows("#step", /waiting for an answer.*How many/s);
  run((await page.innerText("#waiting .command")).replace("JSON", "3"));
  await open("awkward", "-it's $(touch owned) é");
  run(await page.locator("#waiting .command").first().innerText());
  assert.ok(!fs.existsSync(`${folder}/owned`));
  await open("answered");
  await shows("#facts", /answered, and not yet resumed/);
  assert.doesNotMatch(await page.innerText("body"), /paused|for an answer/);
  await open("pruned");
  await shows("#evidence", /approved by ana/);
  await open("clash");
  await shows("#decided", /conflict step 1: `a` and `b` both wrote `laps`.*Not committed.*a\s+laps\s+1.*b\s+laps\s+1/s);
  await open("drop");
  await shows("#step", /set "a".*Dropped.*set "b"/s);
  await shows("#decided", /Dropped in step 1: what a wrote to status, "a"/);
  await open("decided");
  await shows("#evidence", /notes\s+"tests": verdict "ship"/);
  await page.getByRole("button", { name: "show the 1 after these" }).click();
  assert.equal(await page.locator(".decision").count(), 5);

  await open("chat");
  await shows("#decided", /assistant\s+Two\nlines <\/script>/);
  await page.locator("#state").getByRole("button", { name: "show 200 of the 3981 before these" }).click();
  assert.equal(await page.locator("#state .said").count(), 220);
  await page.fill("#search", "MESSAGE 2345");
  await shows("#found", /1 found.*step 0\s+START messages user: message 2345/is);

  await open("lap");
  await page.fill("#go-to", "77");
  await page.keyboard.press("Enter");
  await page.reload();
  await shows("#step", /Step 77: lap/);
  await page.selectOption("#timeline", { index: 1234 });
  await shows("#state", /laps\s+overwrite\s+1234.*"lap 1234"\s+status/s);
  await shows("#step", /lap went on to lap/);
  await page.locator("#state").getByRole("button", { name: "laps" }).click();
  await shows("#dialog", /show 200 of the 1900 before these.*step 2000/s);

  await open("nested");
  await shows("#step", /Subgraph 3\/pay\/diary \(2 steps, open/);
  await page.selectOption("#timeline", { index: 1 });
  await shows("#step", /pay read status/);
  await shows("#evidence", /^read\s+status\s+"new"\s*$/);
  await page.locator("#step").getByRole("link", { name: "Subgraph 1/pay/diary" }).click();
  await page.getByRole("link", { name: "Back to the thread" }).waitFor();
  await shows("#decided", /laps by count in step 1\s+1/);
  await shows("#evidence", /read\s+log\s+"<\/script>/);
  await page.goBack();
  await page.locator("#subgraphs").getByRole("link", { name: "Subgraph 3/pay/diary" }).click();
  await page.getByRole("link", { name: "Back to the thread" }).waitFor();
  await shows("#state", /laps\s+overwrite\s+2/);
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
