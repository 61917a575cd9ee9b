// RUN: anyshape-opt %s -p to-primitives,cuda-raise-attention,cuda-op-fusion,cuda-fuse-attention --split-input-file | filecheck %s
// RUN: anyshape-opt %s -t ptx --split-input-file | filecheck %s --check-prefix PTX

// On halves, attention is one group, and then one kernel on tensor cores.
// CHECK-LABEL: func.func @halves
// CHECK:         cinn_op.attention
// CHECK-NOT:     cinn_op.group
// CHECK:           cinn_op.softmax_contract
// PTX:           ldmatrix.sync.aligned.m8n8.x4.shared.b16
// PTX:           mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
func.func @halves(%q: !sym.tensor<[m, 16], bf16>, %k: !sym.tensor<[n, 16], bf16>, %v: !sym.tensor<[n, 16], bf16>) -> !sym.tensor<[m, 16], bf16> {
  %y = pd_op.scaled_dot_product_attention %q, %k, %v : !sym.tensor<[m, 16], bf16>
  func.return %y : !sym.tensor<[m, 16], bf16>
}

// -----

// In f32, its products are left to cuBLAS.
// CHECK-LABEL: func.func @singles
// CHECK-NOT:     cinn_op.softmax_contract
// PTX:           .target sm_80
// PTX-NOT:       mma.sync
func.func @singles(%q: !sym.tensor<[m, 16], f32>, %k: !sym.tensor<[8, 16], f32>, %v: !sym.tensor<[8, 16], f32>) -> !sym.tensor<[m, 16], f32> {
  %y = pd_op.scaled_dot_product_attention %q, %k, %v : !sym.tensor<[m, 16], f32>
  func.return %y : !sym.tensor<[m, 16], f32>
}
