// A model that anyshape exported. The file with the suffix .d.mts describes it.

const MODEL = @model;

const [INPUT_ERROR, MODEL_ERROR, NO_MEMORY] = [1, 4, 6];
const LIMIT = "\n  note: WebAssembly has at most 4 GiB of memory";
// DLPack's code and bits for each typed array.
const TYPES = {
  Int8Array: [0, 8], Int16Array: [0, 16], Int32Array: [0, 32], BigInt64Array: [0, 64],
  Uint8Array: [1, 8], Uint8ClampedArray: [1, 8], Uint16Array: [1, 16], Uint32Array: [1, 32],
  BigUint64Array: [1, 64], Float16Array: [2, 16], Float32Array: [2, 32], Float64Array: [2, 64],
};
// A DLTensor has the layout of a 64-bit machine: these are its size and some offsets.
const [WORD, TENSOR, DEVICE, RANK, DTYPE, SHAPE] = [8, 48, 8, 16, 20, 24];

export class AnyshapeError extends Error {
  constructor(status, message) {
    super(status === NO_MEMORY ? message + LIMIT : message);
    this.name = "AnyshapeError";
    this.status = status;
  }
}

const bytesOf = (x) =>
  ArrayBuffer.isView(x) ? new Uint8Array(x.buffer, x.byteOffset, x.byteLength) : new Uint8Array(x);
const isPlace = (source) => typeof source === "string" || source instanceof URL;
const nameOf = (source) => (isPlace(source) ? String(source) : "the given bytes");
const beside = (suffix) => new URL("./" + encodeURIComponent(MODEL.name) + suffix, import.meta.url);

// Reads `source` into the start of `target()`, until that is full. Gives the number of bytes.
// Without a target it gives the bytes.
async function read(source, target) {
  if (!isPlace(source)) return target ? fill(target(), 0, bytesOf(source)) : source;
  const isFile = globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(source);
  try {
    return await (isFile ? readFile : readResponse)(source, target);
  } catch (error) {
    throw new AnyshapeError(MODEL_ERROR, `${source}: ${error.message}`);
  }
}

function fill(target, start, chunk) {
  const part = chunk.subarray(0, target.length - start);
  target.set(part, start);
  return start + part.length;
}

async function readFile(source, target) {
  const fs = await import(/* webpackIgnore: true */ "node:fs/promises");
  const path = /^file:/.test(source) ? new URL(source) : source;
  if (!target) return fs.readFile(path);
  const file = await fs.open(path);
  try {
    for (let done = 0; ; ) {
      const rest = target().subarray(done, done + 2 ** 30);
      const count = rest.length && (await file.read(rest, 0, rest.length, done)).bytesRead;
      if (!count) return done;
      done += count;
    }
  } finally {
    await file.close();
  }
}

async function readResponse(source, target) {
  const response = await fetch(source);
  if (!response.ok) throw new Error(`${response.status} ${response.statusText}`);
  if (!target) return response.arrayBuffer();
  const reader = response.body.getReader();
  for (let done = 0; ; ) {
    const { value } = await reader.read();
    if (!value) return done;
    done = fill(target(), done, value);
  }
}

// The functions and the memory of one instance. Addresses are numbers here, and BigInts there.
class Native {
  #exports;
  #temporaries = [];

  constructor(exports) {
    this.#exports = exports;
  }

  close() {
    this.#exports = null;
  }

  get isOpen() {
    return this.#exports !== null;
  }

  call(name, ...args) {
    if (!this.isOpen) throw new AnyshapeError(INPUT_ERROR, "the model is closed");
    return this.#exports["model_" + name](...args.map(BigInt));
  }

  check(name, ...args) {
    const status = this.call(name, ...args);
    if (!status) return;
    const text = this.bytes(this.call("error") >>> 0, 8001);
    throw new AnyshapeError(status, new TextDecoder().decode(text.subarray(0, text.indexOf(0))));
  }

  // A view dies when the memory grows, so none is kept.
  bytes(address, length) {
    return new Uint8Array(this.#exports.memory.buffer, address, length);
  }

  get view() {
    return new DataView(this.#exports.memory.buffer);
  }

  word(address) {
    return Number(this.view.getBigInt64(address, true));
  }

  allocate(size) {
    const address = Number(this.call("allocate", size));
    if (address) return address;
    const message = `out of memory: ${size.toLocaleString("en-US")} bytes could not be allocated`;
    throw new AnyshapeError(NO_MEMORY, message);
  }

  // Runs `work`, and then frees what it has put into the memory.
  scoped(work) {
    try {
      return work();
    } finally {
      for (const address of this.#temporaries.splice(0)) this.call("free", address);
    }
  }

  put(array) {
    const address = this.allocate(array.byteLength);
    this.#temporaries.push(address);
    this.bytes(address, array.byteLength).set(bytesOf(array));
    return address;
  }

  putWords(numbers) {
    return this.put(BigInt64Array.from(numbers, BigInt));
  }

  // Gives the address of the DLTensors for pairs of a spec and a tensor.
  putTensors(pairs) {
    const first = this.put(new Uint8Array(pairs.length * TENSOR));
    pairs.forEach(([spec, tensor], n) => {
      const dtype = typeOf(spec, tensor);
      const [data, shape] = [this.put(tensor.data), this.putWords(tensor.dims)];
      const [at, view] = [first + n * TENSOR, this.view];
      view.setUint32(at, data, true);
      view.setUint32(at + DEVICE, 1, true);
      view.setUint32(at + RANK, tensor.dims.length, true);
      view.setUint32(at + DTYPE, dtype, true);
      view.setUint32(at + SHAPE, shape, true);
    });
    return first;
  }

  putState(state) {
    if (state === undefined) return 0;
    const names = MODEL.states.map((x) => x.name);
    for (const name of Object.keys(state)) {
      if (!names.includes(name)) {
        throw new AnyshapeError(INPUT_ERROR, `"${name}" is no state; the states are ${names.join(", ")}`);
      }
    }
    const put = (x) => (Object.hasOwn(state, x.name) ? this.putTensors([[x, state[x.name]]]) : 0);
    return this.putWords(MODEL.states.map(put));
  }

  #copy(spec, tensor) {
    const shape = this.word(tensor + SHAPE);
    const dims = spec.dims.map((_, axis) => this.word(shape + axis * WORD));
    const data = new globalThis[spec.array](dims.reduce((a, b) => a * b, 1));
    bytesOf(data).set(this.bytes(this.word(tensor), data.byteLength));
    return { data, dims };
  }

  // Lets `work` fill in `count` sets of DLManagedTensors, and gives copies of them by name.
  take(specs, count, work) {
    const table = this.put(new BigInt64Array(count * specs.length));
    work(table);
    const tensors = Array.from({ length: count * specs.length }, (_, n) => this.word(table + n * WORD));
    try {
      return Array.from({ length: count }, (_, call) =>
        Object.fromEntries(specs.map((x, n) => [x.name, this.#copy(x, tensors[call * specs.length + n])])),
      );
    } finally {
      for (const tensor of tensors) this.call("delete", tensor);
    }
  }

  // Gives the pointer that a function stores through its last argument.
  make(name, ...args) {
    const result = this.putWords([0]);
    this.check(name, ...args, result);
    return this.word(result);
  }
}

// The DLDataType of a tensor. Whether it is the right one is for the native code to say.
function typeOf(spec, tensor) {
  const [array, dims] = [tensor?.data?.[Symbol.toStringTag], tensor?.dims];
  if (!TYPES[array] || !Array.isArray(dims) || !dims.every((n) => Number.isSafeInteger(n) && n >= 0)) {
    const wanted = `{ data: ${spec.array}, dims: whole numbers }`;
    throw new AnyshapeError(INPUT_ERROR, `input "${spec.name}" must be ${wanted}`);
  }
  if (dims.reduce((a, b) => a * b, 1) !== tensor.data.length) {
    const found = `${tensor.data.length} elements, but its dims are [${dims.join(", ")}]`;
    throw new AnyshapeError(INPUT_ERROR, `input "${spec.name}" has ${found}`);
  }
  const [code, bits] = TYPES[array];
  return array === spec.array ? spec.code : code | (bits << 8) | (1 << 16);
}

function inOrder(specs, inputs) {
  const [names, given] = [specs.map((x) => x.name), Object.keys(inputs ?? {})];
  const expected = `expected ${names.length} input${names.length === 1 ? "" : "s"} (${names.join(", ")})`;
  const unknown = given.find((name) => !names.includes(name));
  if (unknown !== undefined) {
    throw new AnyshapeError(INPUT_ERROR, `${expected}, but "${unknown}" is not one of them`);
  }
  const missing = names.filter((name) => !given.includes(name));
  if (missing.length) throw new AnyshapeError(INPUT_ERROR, `${expected}, but got no ${missing.join(", ")}`);
  return specs.map((x) => [x, inputs[x.name]]);
}

function modelOf(native, handle) {
  const handles = new WeakMap();
  const abandoned = new FinalizationRegistry((x) => native.isOpen && native.call("session_close", x));

  function handleOf(session) {
    if (handles.has(session)) return handles.get(session);
    throw new AnyshapeError(INPUT_ERROR, "the session is closed, or is not one of this model's");
  }

  function map(calls, sessions) {
    if (sessions && sessions.length !== calls.length) {
      throw new AnyshapeError(INPUT_ERROR, `expected ${calls.length} sessions, but got ${sessions.length}`);
    }
    const [inputs, outputs] = sessions ? [MODEL.stepInputs, MODEL.stepOutputs] : [MODEL.inputs, MODEL.outputs];
    return native.scoped(() => {
      const given = native.putTensors(calls.flatMap((call) => inOrder(inputs, call)));
      const listed = sessions ? native.putWords(sessions.map(handleOf)) : 0;
      const work = (table) => native.check("map", handle, calls.length, given, listed, table);
      return native.take(outputs, calls.length, work);
    });
  }

  function run(name, receiver, specs, outputs, inputs) {
    return native.scoped(() => {
      const given = native.putTensors(inOrder(specs, inputs));
      return native.take(outputs, 1, (table) => native.check(name, receiver, given, table))[0];
    });
  }

  function sessionOf(address) {
    const session = {
      run: async (inputs) => run("session_run", handleOf(session), MODEL.stepInputs, MODEL.stepOutputs, inputs),
      async state() {
        const read = (table) => native.check("session_state", handleOf(session), table);
        return native.scoped(() => native.take(MODEL.states, 1, read)[0]);
      },
      async reset(state) {
        native.scoped(() => native.check("session_reset", handleOf(session), native.putState(state)));
      },
      async truncate(length) {
        if (!Number.isSafeInteger(length)) {
          throw new AnyshapeError(INPUT_ERROR, `the length must be a whole number, not ${length}`);
        }
        native.check("session_truncate", handleOf(session), length);
      },
      copy: async () => sessionOf(native.scoped(() => native.make("session_copy", handleOf(session)))),
      close() {
        if (handles.delete(session) && native.isOpen) native.call("session_close", address);
        abandoned.unregister(session);
      },
    };
    handles.set(session, address);
    abandoned.register(session, address, session);
    return session;
  }

  const described = (specs) => specs.map(({ name, type, dims }) => ({ name, type, dims: [...dims] }));
  return {
    inputs: described(MODEL.inputs),
    outputs: described(MODEL.outputs),
    run: async (inputs) => run("run", handle, MODEL.inputs, MODEL.outputs, inputs),
    map: async (calls, sessions) => map(calls, sessions),
    session: async (state) =>
      sessionOf(native.scoped(() => native.make("session_open", handle, native.putState(state)))),
    seed: (seed) => native.call("seed", handle, seed),
    close: () => native.close(),
  };
}

async function instantiate(source) {
  const bytes = await read(source);
  const generator = globalThis.crypto ?? (await import(/* webpackIgnore: true */ "node:crypto")).webcrypto;
  const host = { random: () => generator.getRandomValues(new BigInt64Array(1))[0] };
  const { instance } = await WebAssembly.instantiate(bytes, { host }).catch((error) => {
    throw new AnyshapeError(MODEL_ERROR, `${nameOf(source)}: ${error.message}`);
  });
  if (String(instance.exports.model_identity?.()) !== MODEL.identity) {
    throw new AnyshapeError(MODEL_ERROR, `${nameOf(source)}: the code of another model, or of another export`);
  }
  return new Native(instance.exports);
}

export async function open({ wasm = beside(".wasm"), weights = beside(".weights") } = {}) {
  const native = await instantiate(wasm);
  const address = native.allocate(MODEL.bytes);
  const size = await read(weights, () => native.bytes(address, MODEL.bytes));
  const name = new TextEncoder().encode(nameOf(weights) + "\0");
  return modelOf(native, native.scoped(() => native.make("open", native.put(name), address, size)));
}
