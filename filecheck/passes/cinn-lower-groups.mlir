// RUN: anyshape-opt %s -p pd-decompose,cinn-lower-groups --split-input-file | filecheck %s

// Views become index arithmetic. The host works out sizes, and the kernel gets plain ones.
// CHECK-LABEL: func.func @stages(
// CHECK-NEXT:    host.launch %x {kernel = "fn_transpose_exp_reduce_sum", sizes = [<n floordiv 2>]}
// CHECK:       kernel.func {name = "fn_transpose_exp_reduce_sum", buffers = {{\[\[}}"in0", f32], ["out0", f32]], sizes = [<n0>]}
// CHECK-NEXT:    kernel.loop {axis = <_i0>, extent = 8, kind = "free"}
// CHECK-NEXT:      %[[X:.*]] = kernel.load {buffer = "in0", offset = <_i0 + 8*[[R:_r[0-9]+]]>}
// CHECK-NEXT:      %[[EXP:.*]] = kernel.apply %[[X]] {kind = "exp"}
// CHECK-NEXT:      %[[SUM:.*]] = kernel.reduce %[[EXP]] {kind = "sum", axes = {{\[\[}}<[[R]]>, <n0>]]
// CHECK-NEXT:      kernel.store %[[SUM]] {buffer = "out0", offset = <_i0>}
func.func @stages(%all: !sym.tensor<[n], f32>, %x: !sym.tensor<[n floordiv 2, 8], f32>) -> !sym.tensor<[8], f32> {
  %0 = cinn_op.group : !sym.tensor<[8], f32> {
    %1 = cinn_op.transpose %x {perm = [1, 0]} : !sym.tensor<[8, ?], f32>
    %2 = cinn_op.exp %1 : !sym.tensor<[8, ?], f32>
    %3 = cinn_op.reduce_sum %2 {axes = [1]} : !sym.tensor<[8], f32>
    cinn_op.yield %3
  }
  func.return %0 : !sym.tensor<[8], f32>
}

// -----

// Ops outside groups get a kernel each. Equal kernels are shared, whatever their sizes are called.
// CHECK-LABEL: func.func @shared(
// CHECK-NEXT:    host.launch %x {kernel = "fn_exp", sizes = [<a>]}
// CHECK-NEXT:    host.launch %y {kernel = "fn_exp", sizes = [<b>]}
// CHECK-NEXT:    host.launch %z {kernel = "fn_exp_1", sizes = [<b>]}
// CHECK-COUNT-2: kernel.func
// CHECK-NOT:   kernel.func
func.func @shared(%x: !sym.tensor<[a], f32>, %y: !sym.tensor<[b], f32>, %z: !sym.tensor<[b], f64>)
    -> (!sym.tensor<[a], f32>, !sym.tensor<[b], f32>, !sym.tensor<[b], f64>) {
  %0 = cinn_op.exp %x : !sym.tensor<[a], f32>
  %1 = cinn_op.exp %y : !sym.tensor<[b], f32>
  %2 = cinn_op.exp %z : !sym.tensor<[b], f64>
  func.return %0, %1, %2 : !sym.tensor<[a], f32>, !sym.tensor<[b], f32>, !sym.tensor<[b], f64>
}
