// For the page's scripts and the tests that run in Node.js. `scripts/test-services browser` runs it.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: ["target/"] },
  js.configs.recommended,
  {
    // They are joined into one script. The type checker knows the names that they share.
    files: ["state-server/src/console/page/script/*.js"],
    languageOptions: { sourceType: "script" },
    rules: { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] },
  },
  { files: ["**/*.cjs"], languageOptions: { globals: { ...globals.node, ...globals.browser, mermaid: "readonly" } } },
];
