import { readdirSync, readFileSync } from "node:fs";
import js from "@eslint/js";
import globals from "globals";

// The page's scripts share one scope, so what any of them declares at its top is a global.
const folder = "actdet/reports/web";
const shared = readdirSync(folder)
  .filter((name) => name.endsWith(".js"))
  .flatMap((name) => [
    ...readFileSync(`${folder}/${name}`, "utf8").matchAll(/^(?:const|let|function) ([\w$]+)/gm),
  ])
  .map(([, name]) => [name, "readonly"]);

export default [
  js.configs.recommended,
  {
    languageOptions: {
      sourceType: "script",
      globals: { ...globals.browser, ...Object.fromEntries(shared) },
    },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-redeclare": ["error", { builtinGlobals: false }],
      "no-unused-vars": ["error", { vars: "local", argsIgnorePattern: "^_" }],
    },
  },
];
