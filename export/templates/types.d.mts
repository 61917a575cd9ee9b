/* A model that anyshape exported.
 *
@description
 */

/** Elements in C order. A bool is a byte, and a 16-bit float is its bits. */
export interface Tensor<Data> {
  data: Data;
  dims: readonly number[];
}

export interface Inputs {@inputs
}
export interface Outputs {@outputs
}
export interface StepInputs {@stepInputs
}
export interface StepOutputs {@stepOutputs
}
export interface State {@states
}

export interface Spec {
  name: string;
  type: string;
  dims: readonly (number | string)[];
}

export interface Session {
  /** A failure leaves the session as it was. */
  run(inputs: StepInputs): Promise<StepOutputs>;
  state(): Promise<State>;
  /** Goes back to the state that the session began with, or else to `state`. */
  reset(state?: Partial<State>): Promise<void>;
  /** Goes back to when the states that grow had `length` rows. */
  truncate(length: number): Promise<void>;
  copy(): Promise<Session>;
  close(): void;
}

export interface Model {
  readonly inputs: readonly Spec[];
  readonly outputs: readonly Spec[];
  run(inputs: Inputs): Promise<Outputs>;
  map(calls: readonly Inputs[]): Promise<Outputs[]>;
  /** Each call steps its own session. If one fails, no session changes. */
  map(calls: readonly StepInputs[], sessions: readonly Session[]): Promise<StepOutputs[]>;
  /** A state that is left out starts as in the model, or as zeros with no rows. */
  session(state?: Partial<State>): Promise<Session>;
  /** Starts the random numbers of the next calls from `seed`. */
  seed(seed: number | bigint): void;
  /** Ends the model and its sessions. Outputs stay valid. */
  close(): void;
}

/** A URL, a path in Node, or the bytes themselves. */
export type Source = string | URL | ArrayBuffer | ArrayBufferView;

/** By default it finds its files beside the module. */
export function open(files?: { wasm?: Source; weights?: Source }): Promise<Model>;

export class AnyshapeError extends Error {
  /** As in the C interface. */
  readonly status: number;
}
