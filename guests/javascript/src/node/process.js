import path from "path-browserify";
import { Readable, Writable } from "readable-stream";
import { scheduling } from "../loop.js";
import * as stdio from "../stdio.js";
import { ask } from "../wire.js";
import { statSync } from "./fs-sync.js";
import { process } from "./process-global.js";
import { systemError } from "./wasi.js";

export { process };

let folder = "/tmp";
let stdin;
let started = false;
let exiting = false;

export const exitStatus = () => Number(process.exitCode ?? 0) & 0xff;

/** Ends the sandbox, since a program could catch whatever we threw. */
export function exitNow(status) {
  process.exitCode = status;
  try {
    if (!exiting) {
      exiting = true;
      process.emit("exit", exitStatus());
    }
  } finally {
    for (;;) ask({ op: "exit", status: exitStatus() });
  }
}

export function beginRun({ argv, env }) {
  if (!started) Object.assign(process.env, env);
  started = true;
  // As in Node, a program that was given as text has no place of its own.
  process.argv = ["node", ...(argv[0] === "-c" ? argv.slice(1) : argv)];
  process.exitCode = stdin = undefined;
  for (const stream of [process.stdout, process.stderr]) stream._undestroy();
}

function output(fd) {
  const write = (chunk, _, done) => {
    stdio.write(fd, chunk);
    done();
  };
  // Nothing is ever buffered, so a writer never has to wait.
  return Object.assign(new Writable({ write, highWaterMark: 2 ** 30 }), { fd, isTTY: false });
}

function input() {
  function read() {
    scheduling.setImmediate(() => {
      const data = stdio.read();
      this.push(data.length ? data : null);
    });
  }
  // Reading ahead would wait at a terminal for input that nobody wants.
  return Object.assign(new Readable({ read, highWaterMark: 0 }), { fd: 0, isTTY: false });
}

function hrtime([seconds, nanoseconds] = [0, 0]) {
  const elapsed = Math.round(performance.now() * 1e6) - seconds * 1e9 - nanoseconds;
  return [Math.floor(elapsed / 1e9), elapsed % 1e9];
}
hrtime.bigint = () => BigInt(Math.round(performance.now() * 1e6));

Object.assign(process, {
  argv: [],
  platform: "wasi",
  arch: "wasm32",
  exitCode: undefined,
  stdout: output(1),
  stderr: output(2),
  exit: (status = process.exitCode) => exitNow(status),
  cwd: () => folder,
  chdir(target) {
    if (!statSync(target).isDirectory()) throw systemError("ENOTDIR", "chdir", target);
    folder = path.resolve(target);
  },
  hrtime,
  uptime: () => performance.now() / 1000,
  emitWarning: (warning) => stdio.write(2, `Warning: ${warning?.message ?? warning}\n`),
});
Object.defineProperty(process, "stdin", { get: () => (stdin ??= input()), enumerable: true });
