// RUN: anyshape-opt %s -p 'to-primitives,cinn-narrow-weights{weights=int4},cinn-merge-products' | filecheck %s
// RUN: anyshape-opt %s -p 'to-primitives,cinn-merge-products{least=3}' | filecheck %s --check-prefix THREE

// THREE-COUNT-2: cinn_op.contract

// Products that are quantised already round their input once, and merge too.
// CHECK-LABEL: func.func @quantised(
// CHECK:         cinn_op.round
// CHECK-NOT:     cinn_op.round
// CHECK:         %[[WORDS:.*]] = cinn_op.concat {{.*}} : !sym.tensor<[2, 4, 24], u32>
// CHECK:         %[[Y:.*]] = cinn_op.block_product {{.*}} %[[WORDS]]
// CHECK-NEXT:    cinn_op.slice %[[Y]] {start = [0, 0]
// CHECK-NEXT:    cinn_op.slice %[[Y]] {start = [0, 16]
// CHECK-NOT:     cinn_op.block_product
func.func @quantised(%x: !sym.tensor<[n, 64], f32>) -> (!sym.tensor<[n, 16], f32>, !sym.tensor<[n, 8], f32>) {
  %u = pd_op.parameter {name = "u"} : !sym.tensor<[64, 16], f32>
  %v = pd_op.parameter {name = "v"} : !sym.tensor<[64, 8], f32>
  %q = pd_op.matmul %x, %u : !sym.tensor<[n, 16], f32>
  %k = pd_op.matmul %x, %v : !sym.tensor<[n, 8], f32>
  func.return %q, %k : !sym.tensor<[n, 16], f32>, !sym.tensor<[n, 8], f32>
}
