// For readable-stream, whose own stand-in looks for a browser.

export const { AbortController, AbortSignal } = globalThis;
