#!/usr/bin/env node
console.log(typeof path.join, this);
import assert, { strictEqual as same } from "node:assert";
import { createHash, createHmac, randomBytes, randomInt } from "crypto";
import { EventEmitter, once } from "events";
import { createRequire } from "module";
import * as path from "path";
import { Readable, Transform } from "stream";
import { pipeline } from "stream/promises";
import { setTimeout as sleep } from "timers/promises";
import { fileURLToPath } from "url";
import util from "util";

export const answer = await sleep(1, 42);
export default function () {}
const require = createRequire(import.meta.url);
const __dirname = path.dirname(fileURLToPath(import.meta.url));

same(answer, 42);
assert.deepStrictEqual(new Map([[1, { a: [new Set([2])] }]]), new Map([[1, { a: [new Set([2])] }]]));
assert.throws(() => assert.deepStrictEqual([1], ["1"]), { code: "ERR_ASSERTION" });
assert.throws(() => null.x, TypeError);
await assert.rejects(Promise.reject(new Error("boom")), /boom/);
console.log(path.isAbsolute(__dirname), require("os").EOL, (await import(`node:${"path"}`)).sep);
console.log(path.join("a", "..", "b.txt"), path.parse("/a/b.c"), path.relative("/a/b", "/a/c"));
console.log(util.format("%s=%d", "a", 1), util.isDeepStrictEqual([1], [1]), util.types.isDate(1));
for (const name of ["md5", "sha1", "sha256", "sha512"]) {
  console.log(createHash(name).update("é").update(Buffer.from([1])).digest("hex"));
}
console.log(createHmac("sha256", "key").update("text").digest("base64"));
console.log(randomBytes(70000).length, randomInt(5, 6), crypto.randomUUID().length);
for (const encoding of ["utf8", "hex", "base64", "base64url", "latin1", "utf16le"]) {
  const text = Buffer.from("\ufeffé?>~ab").toString(encoding);
  console.log(JSON.stringify(text), Buffer.from(text, encoding), Buffer.byteLength(text, encoding));
}
const emitter = new EventEmitter();
setTimeout(() => emitter.emit("ready", 1, 2));
console.log(await once(emitter, "ready"));
const upper = new Transform({ transform: (piece, _, done) => done(null, `${piece}`.toUpperCase()) });
await pipeline(Readable.from(["a", "b\n"]), upper, process.stdout);
