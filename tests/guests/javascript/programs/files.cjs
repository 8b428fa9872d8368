const fs = require("fs");
const readline = require("readline");

function codeOf(action) {
  try {
    action();
  } catch (error) {
    return `${error.code} ${error.syscall}`;
  }
}

fs.mkdirSync("a/b", { recursive: true });
fs.writeFileSync("a/b/é.txt", "one\n");
fs.appendFileSync("a/b/é.txt", Buffer.from("two\n"));
fs.copyFileSync("a/b/é.txt", "a/copy");
fs.renameSync("a/copy", "a/moved");
fs.cpSync("a/b", "a/c", { recursive: true });
console.log(fs.readFileSync("a/moved"), fs.readFileSync("./a/b/../moved", { encoding: "utf8" }));
console.log(fs.readdirSync("a"), fs.readdirSync("a", { recursive: true }).sort());
console.log(fs.readdirSync("a", { withFileTypes: true }).map((each) => each.isDirectory()));
const stats = fs.statSync("a/moved");
console.log(stats.size, stats.isFile(), Math.abs(stats.mtime - Date.now()) < 600000);
console.log(fs.existsSync("a"), fs.existsSync("z"), fs.existsSync("/no/such/place"));

const descriptor = fs.openSync("a/moved", "r+");
const piece = Buffer.alloc(3);
fs.writeSync(descriptor, "ONE");
console.log(fs.readSync(descriptor, piece), piece, fs.readSync(descriptor, piece, 1, 2, 0), piece);
fs.closeSync(descriptor);

console.log([
  codeOf(() => fs.readFileSync("a")),
  codeOf(() => fs.readdirSync("a/moved")),
  codeOf(() => fs.mkdirSync("a")),
  codeOf(() => fs.rmdirSync("a")),
  codeOf(() => fs.unlinkSync("z")),
  codeOf(() => fs.writeFileSync("a/moved", "", { flag: "wx" })),
  codeOf(() => fs.writeFileSync("a/moved", 5)),
  codeOf(() => fs.closeSync(descriptor)),
]);

fs.writeFileSync("helper.js", "exports.twice = (n) => 2 * n; exports.data = require('./data.json')");
fs.writeFileSync("data.json", '{"n": 2}');
console.log(require(`${process.cwd()}/helper`), require.main === module);

fs.readFile("missing", async (error) => {
  console.log(error.message, error.errno, error.path);
  await fs.promises.writeFile("large", "0123456789\n".repeat(40000));
  console.log((await fs.promises.readFile("large")).length);
  await new Promise((done) => fs.createReadStream("large").pipe(fs.createWriteStream("twin")).on("close", done));
  let lines = 0;
  for await (const _ of readline.createInterface({ input: fs.createReadStream("twin") })) lines++;
  fs.rmSync("a", { recursive: true });
  console.log(lines, await fs.promises.access("a").catch((each) => each.code));
});
