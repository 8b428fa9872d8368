// The `buffer` package, with the engine's own codecs: they are far faster, and know base64url.

import { Buffer } from "buffer";

export { Buffer };

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const { from, byteLength } = Buffer;
const { toString } = Buffer.prototype;

const isUtf8 = (encoding) => typeof encoding !== "string" || /^(utf-?8)?$/i.test(encoding);

/** The same memory, as a plain Uint8Array. */
export function bytesOf(data) {
  if (!ArrayBuffer.isView(data)) return new Uint8Array(data);
  return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
}

function fromText(text, encoding) {
  if (isUtf8(encoding)) return encoder.encode(text);
  if (!/^base64(url)?$/i.test(encoding)) return from(text, encoding);
  try {
    return Uint8Array.fromBase64(text);
  } catch {
    return from(text, "base64"); // It forgives what Node forgives.
  }
}

Buffer.from = (value, ...rest) =>
  typeof value === "string"
    ? Object.setPrototypeOf(fromText(value, rest[0]), Buffer.prototype)
    : from(value, ...rest);

Buffer.byteLength = (value, encoding) =>
  typeof value === "string" ? fromText(value, encoding).length : byteLength(value);

Buffer.prototype.toString = function (encoding, start = 0, end = this.length) {
  const bytes = bytesOf(this).subarray(Math.max(start, 0), Math.max(end, 0));
  if (isUtf8(encoding)) return decoder.decode(bytes);
  if (encoding === "base64") return bytes.toBase64();
  if (encoding === "base64url") return bytes.toBase64({ alphabet: encoding, omitPadding: true });
  return encoding === "hex" ? bytes.toHex() : toString.call(this, encoding, start, end);
};

/** Text in an encoding, or any view of bytes, as bytes. */
export function toBytes(data, encoding) {
  if (typeof data === "string") return fromText(data, encoding);
  if (ArrayBuffer.isView(data)) return bytesOf(data);
  const message = 'The "data" argument must be a string, Buffer, TypedArray or DataView';
  throw Object.assign(new TypeError(message), { code: "ERR_INVALID_ARG_TYPE" });
}
