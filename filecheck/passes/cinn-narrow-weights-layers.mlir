// RUN: anyshape-opt %s -p 'to-primitives,cinn-narrow-weights{weights=int4}' | anyshape-opt | filecheck %s

// The second weight takes the first one's recipes. The third is transposed, and so has its own.
// CHECK:      cinn_op.derive {name = "[[WORDS:.*]]"}
// CHECK:        cinn_op.parameter {name = "u"}
// CHECK:      cinn_op.derive {name = "[[SCALES:.*]]"}
// CHECK:      cinn_op.derive {name = "{{.*}}", like = "[[WORDS]]"}
// CHECK-NEXT:   %[[V:.*]] = cinn_op.parameter {name = "v"}
// CHECK-NEXT:   cinn_op.yield %[[V]]
// CHECK:      cinn_op.derive {name = "{{.*}}", like = "[[SCALES]]"}
// CHECK-NOT:  like
// CHECK:        cinn_op.parameter {name = "w"}
// CHECK-NOT:  like
func.func @layers(%x: !sym.tensor<[n, 32], f32>) -> !sym.tensor<[n, 32], f32> {
  %u = pd_op.parameter {name = "u"} : !sym.tensor<[32, 32], f32>
  %v = pd_op.parameter {name = "v"} : !sym.tensor<[32, 32], f32>
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[32, 32], f32>
  %0 = pd_op.matmul %x, %u : !sym.tensor<[n, 32], f32>
  %1 = pd_op.matmul %0, %v : !sym.tensor<[n, 32], f32>
  %2 = pd_op.matmul %1, %w {transpose_y = true} : !sym.tensor<[n, 32], f32>
  func.return %2 : !sym.tensor<[n, 32], f32>
}
