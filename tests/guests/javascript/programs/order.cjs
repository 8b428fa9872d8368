const { promisify } = require("util");
const say = (word) => () => console.log(word);

async function main() {
  await new Promise((done) => {
    setTimeout(done, 30);
    setTimeout(say("20 ms"), 20);
    setTimeout((...words) => console.log(...words), 10, "10", "ms");
    clearTimeout(setTimeout(say("cleared"), 5));
  });
  await new Promise((done) =>
    setTimeout(() => {
      setTimeout(done);
      setImmediate(say("immediate"));
      Promise.resolve().then(() => {
        process.nextTick(say("tick from a job"));
        queueMicrotask(say("job from a job"));
      });
      process.nextTick(say("tick"));
    }),
  );
  let beats = 0;
  await new Promise((done) => {
    const timer = setInterval(() => ++beats === 3 && done(clearInterval(timer)), 1);
  });
  console.log(beats, await promisify(setTimeout)(1, "promisified"));
  console.log(await Promise.allSettled([1, Promise.reject("no")]));
  new Blob(["from a blob"]).text().then(console.log);
}

main();
Promise.resolve().then(say("first job"));
process.nextTick(say("first tick"));
console.log("top level");
