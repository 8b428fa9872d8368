// node:fs and node:fs/promises. Every call is made at once, and only its result waits for a turn.

import { Readable, Writable } from "readable-stream";
import { nextTurn, scheduling } from "../loop.js";
import { Buffer } from "./buffer.js";
import * as files from "./fs-files.js";
import { Dirent, Stats } from "./fs-stats.js";
import * as paths from "./fs-sync.js";
import { createInterface } from "./readline.js";

const PIECE = 1 << 16;

function withCallback(call, name) {
  return (...parameters) => {
    const callback = parameters.pop();
    let outcome;
    try {
      const result = typeof callback === "function" ? call(...parameters) : undefined;
      const data = name === "read" || name === "write" ? [parameters[1]] : [];
      outcome = result === undefined ? [null] : [null, result, ...data];
    } catch (error) {
      if (!error?.syscall) throw error;
      outcome = [error];
    }
    scheduling.setImmediate(callback, ...outcome);
  };
}

function withPromise(call) {
  return async (...parameters) => {
    try {
      return call(...parameters);
    } finally {
      await nextTurn();
    }
  };
}

function createReadStream(name, options) {
  const settings = typeof options === "string" ? { encoding: options } : (options ?? {});
  const { encoding, highWaterMark = PIECE, end = Infinity } = settings;
  let position = settings.start ?? 0;
  let fd;
  return new Readable({
    encoding,
    highWaterMark,
    construct: (done) => fs.open(name, (error, opened) => done(error, (fd = opened))),
    read(size) {
      const piece = Buffer.alloc(Math.max(0, Math.min(size, end + 1 - position)));
      fs.read(fd, piece, 0, piece.length, position, (error, count) => {
        if (error) return this.destroy(error);
        position += count;
        this.push(count ? piece.subarray(0, count) : null);
      });
    },
    destroy: (error, done) => closeThen(fd, () => done(error)),
  });
}

function createWriteStream(name, options) {
  let fd;
  const stream = new Writable({
    construct: (done) =>
      fs.open(name, options?.flags ?? "w", (error, opened) => done(error, (fd = opened))),
    write: (chunk, _, done) => fs.write(fd, chunk, (error) => done(error)),
    destroy: (error, done) => closeThen(fd, () => done(error)),
  });
  return Object.assign(stream, { close: (done) => stream.end(done) });
}

const closeThen = (fd, done) => (fd === undefined ? done() : fs.close(fd, done));

function fileHandle(name, flags) {
  const fd = files.openSync(name, flags);
  const method = (call) => withPromise((...rest) => call(fd, ...rest));
  return {
    fd,
    close: method(files.closeSync),
    stat: method(files.fstatSync),
    sync: method(files.fsyncSync),
    truncate: method(files.ftruncateSync),
    readFile: method(paths.readFileSync),
    writeFile: method(paths.writeFileSync),
    appendFile: method(paths.appendFileSync),
    read: method((...all) => ({ bytesRead: files.readSync(...all), buffer: all[1] })),
    write: method((...all) => ({ bytesWritten: files.writeSync(...all), buffer: all[1] })),
    readLines: () => createInterface({ input: createReadStream(name) }),
  };
}

export const promises = { constants: files.constants, open: withPromise(fileHandle) };
export const fs = {
  ...files,
  ...paths,
  createReadStream,
  createWriteStream,
  Dirent,
  Stats,
  promises,
};

for (const [fullName, call] of Object.entries({ ...files, ...paths })) {
  const name = fullName.replace(/Sync$/, "");
  if (name === fullName || name === "exists") continue;
  fs[name] = withCallback(call, name);
  if (fullName in paths) promises[name] = withPromise(call);
}
