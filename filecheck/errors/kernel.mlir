// RUN: anyshape-opt %s --split-input-file --verify-diagnostics

// Each way in which a kernel can be malformed.

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{attribute kind: expected one of free, serial, parallel}}
  kernel.loop {axis = <_i>, extent = <n>, kind = "paralel"} : none {
  ^bb0:
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{i names a size; an axis starts with _}}
  kernel.loop {axis = <i>, extent = <n>, kind = "serial"} : none {
  ^bb0:
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{the width of a vector loop must be from 0 to 1024}}
  kernel.loop {axis = <_i>, extent = <n>, kind = "vector", width = <n>} : none {
  ^bb0:
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  kernel.loop {axis = <_i>, extent = <n>, kind = "vector", width = 8} : none {
    // expected-error @+1 {{a parallel loop cannot stand in a vector loop}}
    kernel.loop {axis = <_j>, extent = <n>, kind = "parallel"} : none {
    ^bb0:
    }
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  kernel.loop {axis = <_i>, extent = <n>, kind = "vector", width = 8} : none {
    // expected-error @+1 {{only a store's offset may depend on a vector axis}}
    kernel.when {guard = <_i - 1>} : none {
    ^bb0:
    } {
    ^bb0:
    }
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{a block loop needs schedule = "cuda"}}
  kernel.loop {axis = <_block>, extent = <n>, kind = "block"} : none {
  ^bb0:
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>], schedule = "cuda"} : none {
  // expected-error @+1 {{thread loops stand in a block loop}}
  kernel.loop {axis = <_x>, extent = <n>, kind = "thread"} : none {
  ^bb0:
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>], schedule = "cuda"} : none {
  // expected-error @+1 {{the axis of a block loop is _block}}
  kernel.loop {axis = <_i>, extent = <n>, kind = "block"} : none {
  ^bb0:
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>], schedule = "routine"} : none {
  // expected-error @+1 {{a routine cannot have a parallel loop}}
  kernel.loop {axis = <_i>, extent = <n>, kind = "parallel"} : none {
  ^bb0:
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{the axis _i is not bound where this op is used}}
  %0 = kernel.load {buffer = "x", offset = <_i>} : !kernel.scalar<f32>
  kernel.store %0 {buffer = "y", offset = 0}
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  // expected-error @+1 {{the size m is not bound}}
  kernel.store %x {buffer = "y", offset = <m>}
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{the buffer "x" holds f32, not f64}}
  %0 = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f64>
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  %0 = kernel.const {value = 1} : !kernel.scalar<i32>
  // expected-error @+1 {{the buffer "y" holds f32, not i32}}
  kernel.store %0 {buffer = "y", offset = 0}
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{300 is not a value of u8}}
  %0 = kernel.const {value = 300} : !kernel.scalar<u8>
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{an index is an i64}}
  %0 = kernel.index {value = <n>} : !kernel.scalar<f32>
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  // expected-error @+1 {{add is (f32, f32) -> f32, not (f32) -> f32}}
  %0 = kernel.apply %x {kind = "add"} : !kernel.scalar<f32>
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  // expected-error @+1 {{there is no xor of type (f32, f32) -> f32}}
  %0 = kernel.apply %x, %x {kind = "xor"} : !kernel.scalar<f32>
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  %0 = kernel.const {value = 1.0} : !kernel.scalar<f16>
  // expected-error @+1 {{arithmetic on f16 is done in f32}}
  %1 = kernel.apply %0 {kind = "exp"} : !kernel.scalar<f16>
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  // expected-error @+1 {{operand 'dynamic' at position 0 does not verify}}
  %0 = kernel.load %x {buffer = "x", offset = 0} : !kernel.scalar<f32>
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  // expected-error @+1 {{lanes must be a power of two}}
  %0 = kernel.reduce %x {kind = "sum", axes = [[<_r>, <n>]], lanes = 3} : !kernel.scalar<f32>
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  // expected-error @+1 {{must depend on the axis of a vector loop}}
  %0 = kernel.zip %x, %x {high = true} : !kernel.scalar<f32>
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  // expected-error @+1 {{flushed_exp2 must stand in a GPU's block loop}}
  %0 = kernel.apply %x {kind = "flushed_exp2"} : !kernel.scalar<f32>
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>], schedule = "cuda"} : none {
  kernel.loop {axis = <_block>, extent = <n>, kind = "block"} : none {
    %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
    // expected-error @+1 {{atomic_add can only be the value of a store}}
    %0 = kernel.apply %x {kind = "atomic_add"} : !kernel.scalar<f32>
    kernel.let %0
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>], schedule = "cuda"} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  // expected-error @+1 {{on a GPU, this op must stand in a block loop}}
  kernel.store %x {buffer = "y", offset = 0}
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{a barrier must stand in a GPU's block loop}}
  kernel.barrier {buffer = "y"}
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{there is a buffer "x" already}}
  kernel.scratch {buffer = ["x", f32], size = 4} : none {
  ^bb0:
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{shared memory must stand in a GPU's block loop}}
  kernel.scratch {buffer = ["t", f32], size = 4, space = "shared"} : none {
  ^bb0:
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>], schedule = "routine"} : none {
  // expected-error @+1 {{here a buffer has 131072 bytes at most}}
  kernel.scratch {buffer = ["t", f32], size = <n>} : none {
  ^bb0:
  }
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{this op cannot stand in a kernel}}
  %0 = arith.constant 1 : i32
}

// -----

// expected-error @+1 {{two buffers have one name}}
kernel.func {name = "k", buffers = [["x", f32], ["x", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
}

// -----

// expected-error @+1 {{a routine may write only its first buffer}}
kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>], schedule = "routine"} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  kernel.store %x {buffer = "x", offset = 0}
}

// -----

kernel.func {name = "r", buffers = [["to", f32]], sizes = [<n>], schedule = "routine"} : none {
^bb0:
}
kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{there is no kernel or function "s"}}
  kernel.call {routine = "s", pointers = [["y", 0]], sizes = [1]}
}

// -----

kernel.func {name = "r", buffers = [["to", f32]], sizes = [<n>], schedule = "routine"} : none {
^bb0:
}
kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{"r" takes 1 sizes, not 0}}
  kernel.call {routine = "r", pointers = [["y", 0]], sizes = []}
}

// -----

kernel.func {name = "r", buffers = [["to", f32]], sizes = [<n>], schedule = "routine"} : none {
^bb0:
}
kernel.func {name = "k", buffers = [["y", i32]], sizes = [<n>]} : none {
  // expected-error @+1 {{"to" of "r" holds f32, not i32}}
  kernel.call {routine = "r", pointers = [["y", 0]], sizes = [1]}
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  // expected-error @+1 {{"k" is not a routine}}
  kernel.call {routine = "k", pointers = [["y", 0], ["x", 0]], sizes = [1]}
}

// -----

kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
}
// expected-error @+1 {{there is a function "k" already}}
kernel.func {name = "k", buffers = [["y", f32], ["x", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
}

// -----

// expected-error @+1 {{it must stand in a kernel.func}}
kernel.barrier {buffer = "y"}
