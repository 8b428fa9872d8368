// The core of `process`, which the bundled libraries need as they load. process.js adds the rest.

import EventEmitter from "events";
import { nextTick } from "../loop.js";

export const process = Object.assign(new EventEmitter(), { env: {}, versions: {}, nextTick });
globalThis.process = process;
