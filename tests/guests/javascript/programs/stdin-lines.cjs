const lines = require("readline").createInterface({ input: process.stdin, output: process.stdout });
lines.question("How many? ", (answer) => console.log(Number(answer)));
lines.on("line", (line) => console.log([line])).on("close", () => console.log("closed"));
