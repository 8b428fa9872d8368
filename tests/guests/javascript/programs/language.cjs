const memoise = (f, known = new Map()) => (...all) =>
  known.get(`${all}`) ?? known.set(`${all}`, f(...all)).get(`${all}`);
const fibonacci = memoise((n) => (n < 2 ? BigInt(n) : fibonacci(n - 1) + fibonacci(n - 2)));
const depth = (n) => (n ? depth(n - 1) + 1 : 0);
function* countdown(n) {
  if (n) yield* countdown(n - 1);
  else yield "lift-off";
}
console.log(fibonacci(1000) % 1000000007n, depth(9000), [...countdown(400)]);

// These names are also those of globals.
const URL = "a constant";
function process() {}
let crypto = structuredClone(new Map([[1, new Date(0)]]));
console.log(URL, process, crypto, hoisted(), this === module.exports);
function hoisted() {
  return "hoisted";
}

class Invalid extends Error {
  constructor(message) {
    super(message, { cause: "why" });
    this.name = "Invalid";
    Error.captureStackTrace(this, Invalid);
  }
}
const error = new Invalid("input");
console.log(`${error}`, error.cause, error.stack.split("\n")[0], /^ {4}at /m.test(error.stack));
