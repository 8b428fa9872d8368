class Point {
  constructor() {
    this.x = 1;
    this.list = [1, [2, [3, [4]]]];
  }
}
class Stack extends Array {}
const circle = { name: "circle" };
circle.self = circle;
const failed = Promise.reject(3);
failed.catch(() => {});

console.log();
console.log("text", 1, -0, 1e21, NaN, 10n ** 20n, true, null, undefined, Symbol("s"));
console.log(["text", -0, 5n, , , null], { "a-b": 1, get c() { return 2; } });
console.log(new Point(), Point, Stack, Stack.from([1]), Object.create(null), circle);
console.log(function named() {}, () => {}, async function later() {}, function* each() {});
console.log(new Map([["a", { b: new Set([1]) }]]), new Map(), new Set("ab"), new WeakMap());
console.log(new Date(0), /a+/gi, new Number(1), new String("s"), "a1".match(/(?<d>\d)/));
console.log(new Uint8Array([1, 2]), new Float64Array(2), Buffer.from("hé"));
console.log(Array.from({ length: 120 }, (_, n) => n * n));
console.log(Array.from({ length: 8 }, (_, n) => ({ id: n, title: `The title of number ${n}` })));
console.log(Promise.resolve({ a: 1 }), new Promise(() => {}), failed, [Promise.resolve("x")]);
console.log(new Map([[1, 2]]).keys(), new Set([1]).values(), new Map([[1, 2]]).entries());
console.log(new URLSearchParams("a=1&b=2"), new URL("http://localhost:1/a?b=c#d"));
console.log((function () { return arguments; })(1), (function* () {})(), [1].values());
console.log("%s is %d, %i, %f, %j, %O %% %c.", "x", 1.5, 2.5, "3.5", { a: 1 }, [1], "css", "more");
console.log({ [Symbol.for("nodejs.util.inspect.custom")]: () => "custom" });
console.dir({ a: { b: { c: { d: 1 } } } }, { depth: null });
console.group("group");
console.info("two\nlines");
console.groupEnd();
console.count();
console.count();
console.error("error", { a: 1 });
console.warn("warning");
console.assert(true, "unseen");
console.assert(false);
console.assert(false, "%d apples", 2);
process.stdout.write("no newline, ");
process.stdout.write(Buffer.from("bytes\n"));
