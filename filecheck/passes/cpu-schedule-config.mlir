// RUN: anyshape-opt %s -p 'cpu-schedule{cpu=avx2}' --split-input-file --verify-diagnostics | filecheck %s

// What a config leaves out keeps its default.
// CHECK: config = "gemm{mr=4 nr=16 mc=32 kc=320
// CHECK: kernel.func {name = "tile_f32_f32_f32_4x16"
// Whole tiles take a routine with the strides built in, which passes the others on.
// CHECK: kernel.func {name = "tile_f32_f32_f32_4x16_a1_b32_by4"
// CHECK: kernel.call {routine = "tile_f32_f32_f32_4x16"
kernel.func {name = "fn_contract", buffers = [["in0", f32], ["in1", f32], ["out0", f32]], sizes = [<n0>], config = "gemm{mr=4}"} : none {
  kernel.loop {axis = <_i0>, extent = <n0>, kind = "free"} : none {
    kernel.loop {axis = <_i1>, extent = 32, kind = "free"} : none {
      %0 = kernel.load {buffer = "in0", offset = <64*_i0 + _r0>} : !kernel.scalar<f32>
      %1 = kernel.load {buffer = "in1", offset = <_i1 + 32*_r0>} : !kernel.scalar<f32>
      %2 = kernel.apply %0, %1 {kind = "multiply"} : !kernel.scalar<f32>
      %3 = kernel.reduce %2 {kind = "dot", axes = [[<_r0>, 64]], lanes = 1} : !kernel.scalar<f32>
      kernel.store %3 {buffer = "out0", offset = <32*_i0 + _i1>}
    }
  }
}

// -----

// expected-error @below {{the strategy flash-attention does not apply to this nest}}
kernel.func {name = "fn_contract", buffers = [["in0", f32], ["in1", f32], ["out0", f32]], sizes = [<n0>], config = "flash-attention"} : none {
  kernel.loop {axis = <_i0>, extent = <n0>, kind = "free"} : none {
    kernel.loop {axis = <_i1>, extent = 32, kind = "free"} : none {
      %0 = kernel.load {buffer = "in0", offset = <64*_i0 + _r0>} : !kernel.scalar<f32>
      %1 = kernel.load {buffer = "in1", offset = <_i1 + 32*_r0>} : !kernel.scalar<f32>
      %2 = kernel.apply %0, %1 {kind = "multiply"} : !kernel.scalar<f32>
      %3 = kernel.reduce %2 {kind = "dot", axes = [[<_r0>, 64]], lanes = 1} : !kernel.scalar<f32>
      kernel.store %3 {buffer = "out0", offset = <32*_i0 + _i1>}
    }
  }
}

// -----

// expected-error @below {{nr must be}}
kernel.func {name = "fn_contract", buffers = [["in0", f32], ["in1", f32], ["out0", f32]], sizes = [<n0>], config = "gemm{nr=5}"} : none {
  kernel.loop {axis = <_i0>, extent = <n0>, kind = "free"} : none {
    kernel.loop {axis = <_i1>, extent = 32, kind = "free"} : none {
      %0 = kernel.load {buffer = "in0", offset = <64*_i0 + _r0>} : !kernel.scalar<f32>
      %1 = kernel.load {buffer = "in1", offset = <_i1 + 32*_r0>} : !kernel.scalar<f32>
      %2 = kernel.apply %0, %1 {kind = "multiply"} : !kernel.scalar<f32>
      %3 = kernel.reduce %2 {kind = "dot", axes = [[<_r0>, 64]], lanes = 1} : !kernel.scalar<f32>
      kernel.store %3 {buffer = "out0", offset = <32*_i0 + _i1>}
    }
  }
}
