// node driver.mjs MODULE BODY: runs BODY on the JSON in standard input, and prints what it returns.
import { readFileSync } from "node:fs";

const decode = (_, x) =>
  x?.bytes === undefined
    ? x
    : { data: new globalThis[x.array](new Uint8Array(Buffer.from(x.bytes, "base64")).buffer), dims: x.dims };
const encode = (_, x) =>
  ArrayBuffer.isView(x?.data)
    ? { array: x.data.constructor.name, bytes: Buffer.from(x.data.buffer).toString("base64"), dims: x.dims }
    : x;
const failure = (promise) => promise.then(() => null, (error) => [error.status, error.message]);

const { open } = await import(process.argv[2]);
const body = new (async () => {}).constructor("open", "given", "failure", process.argv[3]);
const given = JSON.parse(readFileSync(0, "utf8"), decode);
console.log(JSON.stringify(await body(open, given, failure), encode));
