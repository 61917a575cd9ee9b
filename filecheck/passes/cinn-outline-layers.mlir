// RUN: anyshape-opt %s --split-input-file -p 'to-primitives,cinn-outline-layers{min_ops=1}' | anyshape-opt --split-input-file | filecheck %s

// Each turn has its own weight and its own input.
// CHECK-LABEL: func.func @equal(
// CHECK:         %[[X:.*]], %[[A:.*]] = cinn_op.repeat %x, %a, %b, %c {count = 3, carried = 1
// CHECK-NEXT:    %[[W:.*]] = cinn_op.parameter {name = "w0", later = ["w1", "w2"]}
// CHECK-NEXT:    %[[P:.*]] = cinn_op.contract %[[X]], %[[W]]
// CHECK-NEXT:    %[[Y:.*]] = cinn_op.subtract %[[P]], %[[A]]
// CHECK-NEXT:    %{{.*}}, %{{.*}}, %[[LAST:.*]] = cinn_op.end_repeat %[[Y]]
// CHECK-NEXT:    return %[[LAST]]
func.func @equal(%x: !sym.tensor<[n, 4], f32>, %a: !sym.tensor<[n, 4], f32>, %b: !sym.tensor<[n, 4], f32>, %c: !sym.tensor<[n, 4], f32>) -> !sym.tensor<[n, 4], f32> {
  %w0 = cinn_op.parameter {name = "w0"} : !sym.tensor<[4, 4], f32>
  %p0 = cinn_op.contract %x, %w0 {spec = "mk,kn->mn"} : !sym.tensor<[n, 4], f32>
  %x1 = cinn_op.subtract %p0, %a : !sym.tensor<[n, 4], f32>
  %w1 = cinn_op.parameter {name = "w1"} : !sym.tensor<[4, 4], f32>
  %p1 = cinn_op.contract %x1, %w1 {spec = "mk,kn->mn"} : !sym.tensor<[n, 4], f32>
  %x2 = cinn_op.subtract %p1, %b : !sym.tensor<[n, 4], f32>
  %w2 = cinn_op.parameter {name = "w2"} : !sym.tensor<[4, 4], f32>
  %p2 = cinn_op.contract %x2, %w2 {spec = "mk,kn->mn"} : !sym.tensor<[n, 4], f32>
  %x3 = cinn_op.subtract %p2, %c : !sym.tensor<[n, 4], f32>
  func.return %x3 : !sym.tensor<[n, 4], f32>
}

// -----

// The last layer subtracts the other way round, so it is no turn.
// CHECK-LABEL: func.func @almost_equal(
// CHECK:         cinn_op.repeat %x {count = 3,
// CHECK:         %{{.*}}, %{{.*}}, %[[LAST:.*]] = cinn_op.end_repeat
// CHECK:         %[[P:.*]] = cinn_op.contract %[[LAST]]
// CHECK-NEXT:    cinn_op.subtract %[[LAST]], %[[P]]
func.func @almost_equal(%x: !sym.tensor<[n, 4], f32>) -> !sym.tensor<[n, 4], f32> {
  %w0 = cinn_op.parameter {name = "w0"} : !sym.tensor<[4, 4], f32>
  %p0 = cinn_op.contract %x, %w0 {spec = "mk,kn->mn"} : !sym.tensor<[n, 4], f32>
  %x1 = cinn_op.subtract %p0, %x : !sym.tensor<[n, 4], f32>
  %w1 = cinn_op.parameter {name = "w1"} : !sym.tensor<[4, 4], f32>
  %p1 = cinn_op.contract %x1, %w1 {spec = "mk,kn->mn"} : !sym.tensor<[n, 4], f32>
  %x2 = cinn_op.subtract %p1, %x1 : !sym.tensor<[n, 4], f32>
  %w2 = cinn_op.parameter {name = "w2"} : !sym.tensor<[4, 4], f32>
  %p2 = cinn_op.contract %x2, %w2 {spec = "mk,kn->mn"} : !sym.tensor<[n, 4], f32>
  %x3 = cinn_op.subtract %p2, %x2 : !sym.tensor<[n, 4], f32>
  %w3 = cinn_op.parameter {name = "w3"} : !sym.tensor<[4, 4], f32>
  %p3 = cinn_op.contract %x3, %w3 {spec = "mk,kn->mn"} : !sym.tensor<[n, 4], f32>
  %x4 = cinn_op.subtract %x3, %p3 : !sym.tensor<[n, 4], f32>
  func.return %x4 : !sym.tensor<[n, 4], f32>
}

// -----

// Elementwise steps make one kernel, which a repeat would cut.
// CHECK-LABEL: func.func @one_kernel(
// CHECK-NOT:     cinn_op.repeat
func.func @one_kernel(%x0: !sym.tensor<[n, 4], f32>) -> !sym.tensor<[n, 4], f32> {
  %x1 = cinn_op.tanh %x0 : !sym.tensor<[n, 4], f32>
  %x2 = cinn_op.tanh %x1 : !sym.tensor<[n, 4], f32>
  %x3 = cinn_op.tanh %x2 : !sym.tensor<[n, 4], f32>
  %x4 = cinn_op.tanh %x3 : !sym.tensor<[n, 4], f32>
  %x5 = cinn_op.tanh %x4 : !sym.tensor<[n, 4], f32>
  %x6 = cinn_op.tanh %x5 : !sym.tensor<[n, 4], f32>
  func.return %x6 : !sym.tensor<[n, 4], f32>
}
