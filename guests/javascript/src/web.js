// What the engine's web APIs lack, or get wrong.

import { guarded, scheduling } from "./loop.js";

const abortedSignal = AbortSignal.abort;
const { addEventListener, removeEventListener } = EventTarget.prototype;
const onabort = Object.getOwnPropertyDescriptor(AbortSignal.prototype, "onabort");
const guards = new WeakMap();

/** For each signal of `AbortSignal.timeout`: the `time` at which it aborts, and `expire()`. */
export const deadlines = new WeakMap();

function define(target, methods) {
  for (const name of Reflect.ownKeys(methods)) {
    Object.defineProperty(target, name, {
      value: methods[name],
      writable: true,
      configurable: true,
    });
  }
}

define(AbortSignal, {
  abort: (reason) => abortedSignal.call(AbortSignal, reason),
  // The engine's own is aborted from the start.
  any(signals) {
    const controller = new AbortController();
    for (const signal of signals) {
      if (signal.aborted) controller.abort(signal.reason);
      signal.addEventListener("abort", () => controller.abort(signal.reason));
    }
    return controller.signal;
  },
  // The engine's own timer would keep a run going.
  timeout(milliseconds) {
    const controller = new AbortController();
    const expire = () =>
      controller.abort(
        new DOMException("The operation was aborted due to timeout", "TimeoutError"),
      );
    scheduling.setTimeout(expire, milliseconds).unref();
    deadlines.set(controller.signal, { time: performance.now() + milliseconds, expire });
    return controller.signal;
  },
});

define(AbortSignal.prototype, {
  // The engine's own returns with its exception pending, and crashes later.
  throwIfAborted() {
    if (this.aborted) throw this.reason;
  },
});

/** The engine would print a listener's error and carry on, where it must fail the run. */
function guard(listener) {
  if (Object(listener) !== listener) return listener;
  if (!guards.has(listener)) {
    guards.set(listener, function (event) {
      guarded(() => (listener.call ? listener.call(this, event) : listener.handleEvent(event)));
    });
  }
  return guards.get(listener);
}

define(EventTarget.prototype, {
  addEventListener(type, listener, ...options) {
    addEventListener.call(this, type, guard(listener), ...options);
  },
  removeEventListener(type, listener, ...options) {
    removeEventListener.call(this, type, guard(listener), ...options);
  },
});
Object.defineProperty(AbortSignal.prototype, "onabort", {
  set(listener) {
    onabort.set.call(this, guard(listener));
  },
});

define(ReadableStream.prototype, {
  async *[Symbol.asyncIterator]() {
    const reader = this.getReader();
    try {
      for (let next; !(next = await reader.read()).done;) yield next.value;
    } finally {
      reader.releaseLock();
    }
  },
});
