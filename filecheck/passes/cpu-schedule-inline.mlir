// RUN: anyshape-opt %s -p 'pd-decompose,cinn-pack-weights{bytes=64 cpu=avx2},cinn-op-fusion,cinn-lower-groups,cpu-schedule{cpu=avx2}' --split-input-file | filecheck %s

// The pixels of an image, and a small K: no routine is called.
// CHECK-LABEL: @pixels
// CHECK:     config = "gemm-inline{mr=6}"
// CHECK-NOT: kernel.call
func.func @pixels(%x: !sym.tensor<[n, h, w, 24], f32>) -> !sym.tensor<[n, h, w, 32], f32> {
  %w = cinn_op.parameter {name = "w"} : !sym.tensor<[24, 32], f32>
  %0 = cinn_op.contract %x, %w {spec = "nhwk,kf->nhwf"} : !sym.tensor<[n, h, w, 32], f32>
  func.return %0 : !sym.tensor<[n, h, w, 32], f32>
}

// -----

// One row would cost as much as a whole micro-tile.
// CHECK-LABEL: @few_rows
// CHECK: config = "gemm{
func.func @few_rows(%x: !sym.tensor<[n, 24], f32>) -> !sym.tensor<[n, 32], f32> {
  %w = cinn_op.parameter {name = "w"} : !sym.tensor<[24, 32], f32>
  %0 = cinn_op.contract %x, %w {spec = "nk,kf->nf"} : !sym.tensor<[n, 32], f32>
  func.return %0 : !sym.tensor<[n, 32], f32>
}
