// RUN: anyshape-opt %s -p cuda-schedule --split-input-file | filecheck %s

// The host picks vectors at the sizes that they divide, and single elements at the others.
// CHECK-LABEL: kernel.func {name = "pointwise"
// CHECK-SAME:    schedule = "cuda"
// CHECK-NEXT:    kernel.when {guard = <-(n0 mod 4)>}
// CHECK-NEXT:      kind = "block"
// CHECK-NEXT:        kind = "vector", width = 4
// CHECK-NEXT:          kind = "thread"
// CHECK:           kind = "block"
// CHECK-NEXT:        kind = "thread"
kernel.func {name = "pointwise", buffers = [["x", f32], ["y", f32]], sizes = [<n0>]} : none {
  kernel.loop {axis = <_i0>, extent = <n0>, kind = "free"} : none {
    %0 = kernel.load {buffer = "x", offset = <_i0>} : !kernel.scalar<f32>
    kernel.store %0 {buffer = "y", offset = <_i0>}
  }
}

// -----

// The threads of a row combine what each has found.
// CHECK-LABEL: kernel.func {name = "row_max"
// CHECK:         kind = "thread"
// CHECK:           kernel.apply {{.*}} {kind = "across_maximum"}
kernel.func {name = "row_max", buffers = [["x", f32], ["y", f32]], sizes = [<n0>]} : none {
  kernel.loop {axis = <_i0>, extent = <n0>, kind = "free"} : none {
    %0 = kernel.load {buffer = "x", offset = <512*_i0 + _r0>} : !kernel.scalar<f32>
    %1 = kernel.reduce %0 {kind = "max", axes = [[<_r0>, 512]], lanes = 1} : !kernel.scalar<f32>
    kernel.store %1 {buffer = "y", offset = <_i0>}
  }
}

// -----

// A transposed operand is read in place by cuBLAS, which takes the right one first.
// CHECK-LABEL: kernel.func {name = "product"
// CHECK-NEXT:    kernel.call {routine = "gemm", pointers = {{\[}}["c", 0], ["b", 0], ["a", 0]], sizes = [1, 0, 8, <n0>, 16, 1,
// CHECK-NOT:     kernel.loop
kernel.func {name = "product", buffers = [["a", f32], ["b", f32], ["c", f32]], sizes = [<n0>]} : none {
  kernel.loop {axis = <_i0>, extent = <n0>, kind = "free"} : none {
    kernel.loop {axis = <_i1>, extent = 8, kind = "free"} : none {
      %0 = kernel.load {buffer = "a", offset = <16*_i0 + _r0>} : !kernel.scalar<f32>
      %1 = kernel.load {buffer = "b", offset = <16*_i1 + _r0>} : !kernel.scalar<f32>
      %2 = kernel.apply %0, %1 {kind = "multiply"} : !kernel.scalar<f32>
      %3 = kernel.reduce %2 {kind = "dot", axes = [[<_r0>, 16]], lanes = 1} : !kernel.scalar<f32>
      kernel.store %3 {buffer = "c", offset = <8*_i0 + _i1>}
    }
  }
}
