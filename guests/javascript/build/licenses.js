import fs from "node:fs";

const ENGINE = "node_modules/@bytecodealliance/componentize-js";
const PREFACE = `The JavaScript guest holds the work of others, under the licences below.

Its engine is the build of StarlingMonkey that componentize-js publishes, with the amendments in
fumehood's guests/javascript/engine.wat. That build holds SpiderMonkey, under the Mozilla Public
License 2.0 (https://mozilla.org/MPL/2.0/), and OpenSSL, under the Apache License 2.0. Their
source is at https://github.com/bytecodealliance/StarlingMonkey and in what it refers to.
`;

/** The licence of each package that one of `paths` is in. A package without one stops the build. */
export function licenses(paths) {
  const folders = paths.map((path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0]);
  const sections = [...new Set([ENGINE, ...folders.filter(Boolean).sort()])].map((folder) => {
    const { name, version } = JSON.parse(fs.readFileSync(`${folder}/package.json`, "utf8"));
    const file = fs.readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
    if (!file) throw new Error(`${name} has no licence file`);
    return `==== ${name} ${version} ====\n\n${fs.readFileSync(`${folder}/${file}`, "utf8")}`;
  });
  return [PREFACE, ...sections].join("\n");
}
