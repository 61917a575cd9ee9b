// node run.mjs MODEL MODULES CALLS: times an exported module, or with MODULES, onnxruntime-web.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename } from "node:path";
import { pathToFileURL } from "node:url";

const [path, modules, calls] = process.argv.slice(2);
const inputs = readFileSync("inputs.txt", "utf8").split("\n").map((line, n) => {
  const [name, bits, , ...dims] = line.split(" ");
  const { buffer } = new Uint8Array(readFileSync(`input${n}.bin`));
  return [name, { data: new (bits === "64" ? BigInt64Array : Float32Array)(buffer), dims: dims.map(Number) }];
});

async function ours() {
  const model = await (await import(pathToFileURL(path))).open();
  return async () => (await model.run(Object.fromEntries(inputs)))[model.outputs[0].name];
}

async function peer() {
  const ort = createRequire(`${modules}/`)("onnxruntime-web");
  ort.env.wasm.numThreads = 1;
  const files = [`${path}.data`].filter(existsSync);
  const externalData = files.map((x) => ({ path: basename(x), data: readFileSync(x) }));
  const session = await ort.InferenceSession.create(readFileSync(path), { externalData });
  const feeds = Object.fromEntries(inputs.map(([name, x]) => [name, new ort.Tensor(x.data, x.dims)]));
  return async () => (await session.run(feeds))[session.outputNames[0]];
}

const seconds = () => performance.now() / 1000;
let [start, call, output] = [seconds(), Infinity];
const run = await (modules ? peer : ours)();
const load = seconds() - start;
for (let n = 0; n < calls; n++) {
  start = seconds();
  output = await run();
  call = Math.min(call, seconds() - start);
}
writeFileSync("output.bin", output.data);
console.log(JSON.stringify({ load, call }));
