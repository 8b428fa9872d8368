// Makes guest.wasm and licenses.txt. It runs in a scratch copy of this folder, into which
// guests/builder/javascript.py has put node_modules, world.wit and the amended engine.wasm.

import fs from "node:fs";
import { componentize } from "@bytecodealliance/componentize-js";
import { _setPreopens } from "@bytecodealliance/preview2-shim/filesystem";
import { bundle } from "./bundle.js";
import { licenses } from "./licenses.js";

// jco carries WASI's definitions at a later patch release than the one that the engine imports.
const [JCO_WASI, ENGINE_WASI] = ["0.2.12", "0.2.10"];

function gatherWit(folder) {
  for (const name of ["cli", "clocks", "filesystem", "io", "random", "sockets"]) {
    const source = `node_modules/@bytecodealliance/jco/lib/wit/builtin/${JCO_WASI}/wasi-${name}`;
    const text = fs.readFileSync(`${source}/package.wit`, "utf8");
    fs.mkdirSync(`${folder}/deps/${name}`, { recursive: true });
    fs.writeFileSync(`${folder}/deps/${name}/package.wit`, text.replaceAll(JCO_WASI, ENGINE_WASI));
  }
  for (const name of ["world.wit", "imports.wit"]) fs.copyFileSync(name, `${folder}/${name}`);
}

const witPath = `${process.cwd()}/wit`;
gatherWit(witPath);
// componentize-js reads the folder from inside WebAssembly, where nothing is open by default.
_setPreopens({ [witPath]: witPath });

const inputs = await bundle("guest.js");
const { component } = await componentize({
  sourcePath: "guest.js",
  engine: "engine.wasm",
  witPath,
  worldName: "javascript",
  disableFeatures: ["http", "fetch-event"],
  // Wizer gets no HOME, and would keep a cache in the account's folder, which may not be writable.
  // The snapshot sees this environment too, so the scratch folder goes by a name that tells nothing.
  env: { XDG_CACHE_HOME: "/proc/self/cwd" },
});
fs.writeFileSync("guest.wasm", component);
fs.writeFileSync("licenses.txt", licenses(inputs));
