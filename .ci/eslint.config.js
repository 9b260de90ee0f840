"use strict";

const js = require("@eslint/js");

module.exports = [
  js.configs.recommended,
  {
    languageOptions: { sourceType: "commonjs", ecmaVersion: 2022 },
    rules: {
      "no-undef": "off", // tsc finds these, and knows Node's globals
      eqeqeq: "error",
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
