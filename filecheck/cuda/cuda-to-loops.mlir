// RUN: not anyshape-opt %s -p cuda-to-loops --split-input-file > %t.out 2> %t.err
// RUN: cat %t.out %t.err | filecheck %s

// A block loop becomes a launch on the host, and a function that each thread runs.
// CHECK-LABEL: func.func @copy(
// CHECK:         device.launch {{.*}} {kernel = "copy_k0"}
// CHECK-NEXT:    native.fail_unless
// CHECK-LABEL: func.func @copy_k0(
// CHECK:         gpu.block_id
// CHECK:         gpu.thread_id
// CHECK:         vector.load {{.*}}align = #sym.literal<16>
// CHECK:         vector.store {{.*}}align = #sym.literal<4>
kernel.func {name = "copy", buffers = [["x", f32], ["y", f32]], sizes = [<n0>], schedule = "cuda"} : none {
  kernel.loop {axis = <_block>, extent = <n0>, kind = "block"} : none {
    kernel.loop {axis = <_lane>, extent = 4, kind = "vector", width = 4} : none {
      kernel.loop {axis = <_x>, extent = 32, kind = "thread"} : none {
        %0 = kernel.load {buffer = "x", offset = <128*_block + 4*_x + _lane>} : !kernel.scalar<f32>
        kernel.store %0 {buffer = "y", offset = <128*_block + 4*_x + _lane + 1>}
      }
    }
  }
}

// -----

// CHECK: error: kernel.func: expected a kernel that cuda-schedule has scheduled
kernel.func {name = "loose", buffers = [["y", f32]], sizes = []} : none {
  %0 = kernel.const {value = 1.0} : !kernel.scalar<f32>
  kernel.store %0 {buffer = "y", offset = 0}
}
