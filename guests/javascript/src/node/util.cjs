// The `util` package, brought up to date. It is CommonJS because the `assert` package requires it.

const {
  format,
  formatWithOptions,
  inspect,
  stripVTControlCharacters,
} = require("node-inspect-extracted");
const { callbackify, deprecate, inherits, promisify, types } = require("util");

function isDeepStrictEqual(a, b) {
  return require("assert/build/internal/util/comparisons.js").isDeepStrictEqual(a, b);
}

module.exports = {
  callbackify,
  deprecate,
  format,
  formatWithOptions,
  inherits,
  inspect,
  isDeepStrictEqual,
  promisify,
  stripVTControlCharacters,
  TextDecoder,
  TextEncoder,
  types,
};
