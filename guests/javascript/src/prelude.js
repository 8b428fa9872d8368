// What the bundled libraries look for as they load, and the engine lacks.

import "./node/process-global.js";
// It adds String.prototype.normalize.
import "unorm";

// node-inspect-extracted only copies it. globals.js takes it away again.
globalThis.Atomics = {};
