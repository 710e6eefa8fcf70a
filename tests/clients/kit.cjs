// Starts the programs that the tests of the JavaScript clients need, and stops them afterwards.
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const net = require("node:net");
const os = require("node:os");
const { setTimeout: sleep } = require("node:timers/promises");
const { chromium } = require("playwright-core");

async function freePort() {
  const server = net.createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await new Promise((closed) => server.close(closed));
  return port;
}

/** Runs a program that takes `--port`, until the test ends, and yields its URL. */
async function serve(t, program, args) {
  const port = await freePort();
  const child = spawn(program, [...args, "--port", port], { stdio: ["ignore", "ignore", "inherit"] });
  t.after(() => child.kill("SIGKILL"));
  const url = `http://127.0.0.1:${port}`;
  for (let tries = 0; !(await fetch(`${url}/console`).catch(() => false)); tries++) {
    if (tries > 600) throw new Error(`${program} did not start`);
    await sleep(50);
  }
  return url;
}

async function demo(t) {
  const folder = fs.mkdtempSync(`${os.tmpdir()}/demo-`);
  const url = await serve(t, process.env.TEST_DEMO, ["--db", `${folder}/demo.db`]);
  t.after(() => fs.rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return { url, folder, db: `${folder}/demo.db` };
}

/** Yields a function that opens a page. An error in a page's script fails the test. */
async function browser(t) {
  const launched = await chromium.launch({ executablePath: process.env.TEST_CHROMIUM, args: ["--disable-background-networking", "--disable-quic"] });
  const faults = [];
  t.after(async () => {
    await launched.close();
    if (faults.length) throw new Error(faults.join("\n"));
  });
  return async (url, options) => {
    const page = await launched.newPage({ viewport: { width: 1180, height: 860 }, ...options });
    page.on("pageerror", (error) => faults.push(error.stack));
    await page.goto(url);
    return page;
  };
}

const shows = (page, selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor();
const says = (content) => ({ messages: [{ role: "user", content }] });

module.exports = { browser, demo, says, serve, shows };
