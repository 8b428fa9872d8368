// The hashes and the randomness of node:crypto.

import { hmac } from "@noble/hashes/hmac.js";
import { md5, sha1 } from "@noble/hashes/legacy.js";
import { sha224, sha256, sha384, sha512 } from "@noble/hashes/sha2.js";
import { Buffer, toBytes } from "./buffer.js";

const HASHES = new Map(Object.entries({ md5, sha1, sha224, sha256, sha384, sha512 }));
const LARGEST_DRAW = 1 << 16;
const INTEGER_BYTES = 6;

export const { crypto: webcrypto } = globalThis;
export const { subtle } = webcrypto;
export const getRandomValues = (array) => webcrypto.getRandomValues(array);
export const randomUUID = () => webcrypto.randomUUID();
export const getHashes = () => [...HASHES.keys()];

function hashNamed(name) {
  const hash = HASHES.get(name.toLowerCase().replace("-", ""));
  if (!hash) throw new Error(`Digest method not supported. There are ${getHashes().join(", ")}.`);
  return hash;
}

function hasher(state) {
  return {
    update(data, encoding) {
      state.update(toBytes(data, encoding));
      return this;
    },
    digest(encoding) {
      const digest = Buffer.from(state.digest());
      return encoding ? digest.toString(encoding) : digest;
    },
  };
}

export const createHash = (name) => hasher(hashNamed(name).create());
export const createHmac = (name, key) => hasher(hmac.create(hashNamed(name), toBytes(key)));

export function randomBytes(size) {
  const bytes = Buffer.alloc(size);
  for (let at = 0; at < size; at += LARGEST_DRAW) {
    getRandomValues(bytes.subarray(at, at + LARGEST_DRAW));
  }
  return bytes;
}

export function randomInt(...bounds) {
  const [low, high] = bounds.length === 1 ? [0, ...bounds] : bounds;
  const [range, all] = [high - low, 256 ** INTEGER_BYTES];
  if (!Number.isInteger(range) || range < 1 || range > all) throw new RangeError("Invalid range");
  for (;;) {
    // Drawing again past the last whole multiple keeps every number equally likely.
    const drawn = randomBytes(INTEGER_BYTES).readUIntBE(0, INTEGER_BYTES);
    if (drawn < all - (all % range)) return low + (drawn % range);
  }
}
