import js from "@eslint/js";

export default [
  js.configs.recommended,
  {
    rules: {
      // tsc knows the browser's globals, and reports any other.
      "no-undef": "off",
      curly: ["error", "multi-line"],
      eqeqeq: "error",
      "no-eval": "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
