// RUN: anyshape-opt %s -p pd-decompose,cinn-lower-groups,host-update-in-place --split-input-file | filecheck %s

// The scatter changes the result of the exponential, which nothing else reads.
// CHECK-LABEL: func.func @last_use(
// CHECK:         %[[EXP:.*]] = host.launch %x
// CHECK-NEXT:    {{^ *}}host.launch %[[EXP]], %new, %at, %[[EXP]] {kernel = "fn_scatter"
// CHECK:       kernel.func {name = "fn_scatter"
// CHECK-COUNT-1: kernel.store
// CHECK-NOT:   kernel.store
func.func @last_use(%x: !sym.tensor<[n], f32>, %new: !sym.tensor<[m], f32>, %at: !sym.tensor<[m], i64>) -> !sym.tensor<[n], f32> {
  %0 = cinn_op.exp %x : !sym.tensor<[n], f32>
  %1 = cinn_op.scatter %0, %new, %at {follow = [none], combine = "set"} : !sym.tensor<[n], f32>
  func.return %1 : !sym.tensor<[n], f32>
}

// -----

// CHECK-LABEL: func.func @read_later(
// CHECK:         = host.launch {{.*}} {kernel = "fn_scatter"
func.func @read_later(%x: !sym.tensor<[n], f32>, %new: !sym.tensor<[m], f32>, %at: !sym.tensor<[m], i64>) -> !sym.tensor<[n], f32> {
  %0 = cinn_op.exp %x : !sym.tensor<[n], f32>
  %1 = cinn_op.scatter %0, %new, %at {follow = [none], combine = "set"} : !sym.tensor<[n], f32>
  %2 = cinn_op.add %0, %1 : !sym.tensor<[n], f32>
  func.return %2 : !sym.tensor<[n], f32>
}

// -----

// CHECK-LABEL: func.func @the_callers_input(
// CHECK:         = host.launch %x, %new, %at {kernel = "fn_scatter"
func.func @the_callers_input(%x: !sym.tensor<[n], f32>, %new: !sym.tensor<[m], f32>, %at: !sym.tensor<[m], i64>) -> !sym.tensor<[n], f32> {
  %0 = cinn_op.scatter %x, %new, %at {follow = [none], combine = "set"} : !sym.tensor<[n], f32>
  func.return %0 : !sym.tensor<[n], f32>
}
