// Runs one program until nothing of it is left to run, and reports how it ended.

import { inspect } from "node-inspect-extracted";
import { displayLastValue, displays } from "./display.js";
import { countSource, isOutOfMemory, keepBuffers, pause, peek, rejections } from "./engine.js";
import * as loop from "./loop.js";
import { compileProgram } from "./modules.js";
import { beginRun, exitNow, exitStatus, process } from "./node/process.js";
import { noteFiles, resume } from "./resume.js";
import * as session from "./session.js";
import { excerptFor } from "./stack.js";
import { write } from "./stdio.js";
import { checkTimeZone } from "./text/locales.js";
import { defineTools } from "./tools.js";
import { decode, encode, KeyClash, limits } from "./wire.js";

const OUT_OF_MEMORY = '{"exit_code":1,"out_of_memory":true}';
// Node's status for a top-level await that never settles.
const UNSETTLED = 13;

export async function handle(message) {
  keepBuffers();
  try {
    const request = decode(message);
    if (request.flush) {
      write(1, "\n");
      return "{}";
    }
    resume(request);
    if (request.open_files) return noteFiles(request.open_files);
    return await (request.warm_up ? warmUp() : new Run(request).reply());
  } catch (error) {
    if (isOutOfMemory(error)) return OUT_OF_MEMORY;
    throw error;
  }
}

/** Touches the memory that every run needs, while nobody is waiting. */
async function warmUp() {
  compileProgram("let warm = 0; warm", "<warm-up>", { lasts: false }).start();
  await pause(0);
  return "{}";
}

class Run {
  #request;
  #hooks;
  // The promise of the program's top level.
  #completion;
  #failed = false;
  #outOfMemory = false;

  constructor(request) {
    this.#request = request;
  }

  async reply() {
    Object.assign(limits, this.#request.limits);
    loop.start((error, kind, promise) => this.#uncaught(error, kind, promise));
    beginRun(this.#request);
    loop.guarded(() => this.#start());
    await loop.drain();
    if (process.listenerCount("beforeExit")) {
      loop.guarded(() => process.emit("beforeExit", exitStatus()));
      await loop.drain();
    }
    if (!this.#failed && peek(this.#completion)?.state === "pending") {
      write(2, "Error: the program awaits a promise that nothing is left to settle\n");
      process.exitCode = UNSETTLED;
    }
    if (this.#request.last && process.listenerCount("exit")) {
      loop.guarded(() => process.emit("exit", exitStatus()));
    }
    checkTimeZone(process.env?.TZ);
    session.tidy();
    if (this.#outOfMemory) return OUT_OF_MEMORY;
    return `{"exit_code":${this.#failed ? 1 : exitStatus()}${this.#valueField()}}`;
  }

  #start() {
    const { code, filename, inputs, last, script, typescript } = this.#request;
    displays.collected = this.#request.displays ?? false;
    defineTools(this.#request.tools ?? []);
    if (!last) countSource(code.length);
    for (const [name, value] of Object.entries(inputs)) session.assign(name, value);
    const options = { script, lasts: !last, typescript, isFile: !filename.startsWith("<") };
    const { hooks, isModule, start } = compileProgram(code, filename, options);
    this.#hooks = hooks;
    this.#completion = start();
    if (rejections.delete(this.#completion)) throw peek(this.#completion).result;
    if (!isModule) loop.runTicks();
  }

  #uncaught(error, kind, promise) {
    if (!isOutOfMemory(error)) {
      try {
        if (promise && promise !== this.#completion && process.emit(kind, error, promise)) return;
        if (process.emit("uncaughtException", error, kind)) return;
      } catch (fromHandler) {
        error = fromHandler;
      }
    }
    loop.stop();
    this.#failed = true;
    this.#outOfMemory = isOutOfMemory(error);
    if (this.#outOfMemory) return;
    write(2, `${describeFailure(error, promise && promise !== this.#completion)}\n`);
    // The promise jobs that are queued cannot be taken back, except by ending the sandbox.
    if (this.#request.last) exitNow(1);
  }

  #valueField() {
    if (this.#failed || !this.#request.want_value) return "";
    // A top-level `return` settles the program's promise.
    const completion = peek(this.#completion);
    let value = this.#hooks?.value;
    if (value === undefined && completion?.state === "fulfilled") value = completion.result;
    if (peek(value)?.state === "fulfilled") value = peek(value).result;
    if (value === undefined) return "";
    displayLastValue(value);
    try {
      const text = encode(value, describe);
      if (text.length <= limits.value_size) return `,"value":${text}`;
    } catch (error) {
      if (error instanceof KeyClash) return ',"value_too_large":true,"value_keys_clash":true';
      // It is too deep, or too large even to write out.
    }
    return ',"value_too_large":true';
  }
}

function describe(value) {
  try {
    return inspect(value);
  } catch {
    return `[${typeof value}]`;
  }
}

function describeFailure(error, isRejection) {
  const label = isRejection ? "Uncaught (in promise) " : Error.isError(error) ? "" : "Uncaught ";
  return excerptFor(error) + label + describe(error);
}
