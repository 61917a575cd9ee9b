// RUN: anyshape-opt %s -p 'cpu-schedule{cpu=avx2}' --split-input-file | filecheck %s

// Free loops become tasks for threads, and vectors.
// CHECK-LABEL: kernel.func {name = "pointwise"
// CHECK-SAME:    schedule = "cpu"
// CHECK:         kind = "parallel"
// CHECK:           kind = "vector"
// CHECK:             kernel.apply {{.*}} {kind = "exp"}
kernel.func {name = "pointwise", buffers = [["x", f32], ["y", f32]], sizes = [<n0>]} : none {
  kernel.loop {axis = <_i0>, extent = <n0>, kind = "free"} : none {
    %0 = kernel.load {buffer = "x", offset = <_i0>} : !kernel.scalar<f32>
    %1 = kernel.apply %0 {kind = "exp"} : !kernel.scalar<f32>
    kernel.store %1 {buffer = "y", offset = <_i0>}
  }
}

// -----

// A loop whose order matters keeps it.
// CHECK-LABEL: kernel.func {name = "running_sum"
// CHECK-NEXT:    kernel.loop {axis = <_i0>, extent = <n0>, kind = "serial"}
// CHECK-NOT:     kernel.loop
// CHECK:           kernel.store
kernel.func {name = "running_sum", buffers = [["x", f32], ["y", f32]], sizes = [<n0>]} : none {
  kernel.loop {axis = <_i0>, extent = <n0>, kind = "serial"} : none {
    %0 = kernel.load {buffer = "x", offset = <_i0>} : !kernel.scalar<f32>
    %1 = kernel.load {buffer = "y", offset = <_i0>} : !kernel.scalar<f32>
    %2 = kernel.apply %0, %1 {kind = "add"} : !kernel.scalar<f32>
    kernel.store %2 {buffer = "y", offset = <_i0 + 1>}
  }
}

// -----

// A matrix product calls tile routines, which join the module.
// CHECK-LABEL: kernel.func {name = "product"
// CHECK:         kind = "parallel"
// CHECK:           kernel.call {routine = "[[ROUTINE:[a-z0-9_]+]]"
// CHECK:       kernel.func {name = "[[ROUTINE]]"{{.*}}schedule = "routine"
kernel.func {name = "product", buffers = [["a", f32], ["b", f32], ["c", f32]], sizes = [<n0>]} : none {
  kernel.loop {axis = <_i0>, extent = <n0>, kind = "free"} : none {
    kernel.loop {axis = <_i1>, extent = 256, kind = "free"} : none {
      %0 = kernel.load {buffer = "a", offset = <128*_i0 + _r0>} : !kernel.scalar<f32>
      %1 = kernel.load {buffer = "b", offset = <_i1 + 256*_r0>} : !kernel.scalar<f32>
      %2 = kernel.apply %0, %1 {kind = "multiply"} : !kernel.scalar<f32>
      %3 = kernel.reduce %2 {kind = "dot", axes = [[<_r0>, 128]], lanes = 1} : !kernel.scalar<f32>
      kernel.store %3 {buffer = "c", offset = <256*_i0 + _i1>}
    }
  }
}
