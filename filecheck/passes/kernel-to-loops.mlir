// RUN: anyshape-opt %s -p 'kernel-to-loops{cpu=avx2}' | filecheck %s

// Whole vectors first, then a masked tail.
// CHECK-LABEL: func.func {{.*}}@vectors(
// CHECK:         scf.for
// CHECK:           vector.load {{.*}} vector<8xf32>
// CHECK:           arith.mulf {{.*}} vector<8xf32>
// CHECK:           vector.store
// CHECK:         vector.maskedload
// CHECK:         vector.maskedstore
kernel.func {name = "vectors", buffers = [["x", f32], ["y", f32]], sizes = [<n0>], schedule = "cpu"} : none {
  kernel.loop {axis = <_i0>, extent = <n0>, kind = "vector", width = 8} : none {
    %0 = kernel.load {buffer = "x", offset = <_i0>} : !kernel.scalar<f32>
    %1 = kernel.apply %0, %0 {kind = "multiply"} : !kernel.scalar<f32>
    kernel.store %1 {buffer = "y", offset = <_i0>}
  }
}

// The exponential is a polynomial, not a call.
// CHECK-LABEL: func.func {{.*}}@tasks(
// CHECK:         native.parallel
// CHECK:           scf.for
// CHECK-NOT:         {{native.call|math.exp}}
// CHECK:             math.fma
// CHECK-NOT:         {{native.call|math.exp}}
// CHECK:             memref.store
kernel.func {name = "tasks", buffers = [["x", f32], ["y", f32]], sizes = [<n0>], schedule = "cpu"} : none {
  kernel.loop {axis = <_i0>, extent = <n0>, kind = "parallel"} : none {
    %0 = kernel.load {buffer = "x", offset = <_i0>} : !kernel.scalar<f32>
    %1 = kernel.apply %0 {kind = "exp"} : !kernel.scalar<f32>
    kernel.store %1 {buffer = "y", offset = <_i0>}
  }
}

// A reduction is carried by its loop, not kept in memory.
// CHECK-LABEL: func.func {{.*}}@total(
// CHECK:         scf.for {{.*}} iter_args
// CHECK:           arith.addi
// CHECK-NEXT:      scf.yield
// CHECK:         memref.store
kernel.func {name = "total", buffers = [["x", i32], ["y", i32]], sizes = [<n0>], schedule = "cpu"} : none {
  %0 = kernel.load {buffer = "x", offset = <_r0>} : !kernel.scalar<i32>
  %1 = kernel.reduce %0 {kind = "sum", axes = [[<_r0>, <n0>]], lanes = 1} : !kernel.scalar<i32>
  kernel.store %1 {buffer = "y", offset = 0}
}
