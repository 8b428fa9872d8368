// node:readline, for input that is not a terminal.

import EventEmitter from "events";
import { StringDecoder } from "string_decoder";
import { nextTick } from "../loop.js";

class Interface extends EventEmitter {
  #decoder = new StringDecoder("utf8");
  #partial = "";
  // Node drops the lines that come while no question is open, which loses piped answers.
  #unclaimed = [];
  #waiting = [];
  #ended = false;
  #prompt;
  closed = false;

  constructor(options, output) {
    super();
    const settings = options.input ? options : { input: options, output };
    ({ input: this.input, output: this.output, prompt: this.#prompt = "> " } = settings);
    this.input.on("data", this.#onData).on("end", this.#onEnd);
    this.input.on("error", (error) => this.emit("error", error));
    this.input.resume();
  }

  #onData = (data) => {
    const text = typeof data === "string" ? data : this.#decoder.write(data);
    const lines = text.split("\n");
    lines[0] = this.#partial + lines[0];
    this.#partial = lines.pop();
    for (const line of lines) this.#deliver(line.replace(/\r$/, ""));
  };

  #onEnd = () => {
    const rest = this.#partial + this.#decoder.end();
    if (rest) this.#deliver(rest);
    this.#ended = true;
    this.#closeIfSpent();
  };

  #deliver(line) {
    if (this.#waiting.length) this.#waiting.shift()(line);
    else if (!this.emit("line", line)) this.#unclaimed.push(line);
  }

  #closeIfSpent() {
    if (this.#ended && !this.#unclaimed.length) this.close();
  }

  #nextLine(callback) {
    if (!this.#unclaimed.length) return this.#waiting.push(callback);
    nextTick(callback, this.#unclaimed.shift());
    nextTick(() => this.#closeIfSpent());
  }

  question(query, ...rest) {
    this.output?.write(query);
    this.#nextLine(rest.at(-1));
  }

  setPrompt(prompt) {
    this.#prompt = prompt;
  }

  prompt() {
    this.output?.write(this.#prompt);
  }

  pause() {
    this.input.pause();
    return this;
  }

  resume() {
    this.input.resume();
    return this;
  }

  close() {
    if (this.closed) return;
    this.closed = true;
    this.input.off("data", this.#onData).off("end", this.#onEnd).pause();
    this.emit("close");
  }

  async *[Symbol.asyncIterator]() {
    let wake, fail;
    this.on("close", () => wake?.()).on("error", (error) => fail(error));
    while (this.#unclaimed.length || !(this.closed || this.#ended)) {
      yield* this.#unclaimed.splice(0);
      if (this.#unclaimed.length || this.closed || this.#ended) continue;
      const line = await new Promise((...ends) => this.#waiting.push(([wake, fail] = ends)[0]));
      if (line !== undefined) yield line;
    }
    this.close();
  }
}

class PromisingInterface extends Interface {
  question(query) {
    return new Promise((answer) => super.question(query, answer));
  }
}

export const createInterface = (...options) => new Interface(...options);
export const promises = { createInterface: (...options) => new PromisingInterface(...options) };
