// RUN: anyshape-opt %s -p 'pd-decompose,cinn-pack-weights{bytes=64}' --split-input-file | filecheck %s
// RUN: anyshape-opt %s -p 'pd-decompose,cinn-pack-weights{bytes=64 cpu=avx2}' --split-input-file | filecheck %s --check-prefix AVX2

// 40 columns are padded to three panels of 16. The product reads a view of them.
// CHECK-LABEL: func.func @weight(
// CHECK:         cinn_op.parameter {name = "[[NAME:.*]]"} : !sym.tensor<[3, 24, 16], f32>
// CHECK:         %[[VIEW:.*]] = cinn_op.panels {{.*}} {lead = 0, columns = 40} : !sym.tensor<[24, 40], f32>
// CHECK:         cinn_op.contract %x, %[[VIEW]]
// CHECK:       cinn_op.derive {name = "[[NAME]]"}
// CHECK:         cinn_op.parameter {name = "w"}
// CHECK:         cinn_op.pad {{.*}} : !sym.tensor<[24, 48], f32>
func.func @weight(%x: !sym.tensor<[n, 24], f32>) -> !sym.tensor<[n, 40], f32> {
  %w = cinn_op.parameter {name = "w"} : !sym.tensor<[24, 40], f32>
  %0 = cinn_op.contract %x, %w {spec = "mk,kn->mn"} : !sym.tensor<[n, 40], f32>
  func.return %0 : !sym.tensor<[n, 40], f32>
}

// -----

// CHECK-LABEL: func.func @input(
// CHECK-NEXT:    cinn_op.contract %x, %y
// CHECK-NOT:   cinn_op.derive
func.func @input(%x: !sym.tensor<[n, 24], f32>, %y: !sym.tensor<[24, 40], f32>) -> !sym.tensor<[n, 40], f32> {
  %0 = cinn_op.contract %x, %y {spec = "mk,kn->mn"} : !sym.tensor<[n, 40], f32>
  func.return %0 : !sym.tensor<[n, 40], f32>
}

// -----

// 24 columns are one panel of three vectors, and not one of two and one of one.
// CHECK-LABEL: func.func @three_vectors(
// AVX2-LABEL: func.func @three_vectors(
// AVX2:         cinn_op.parameter {{.*}} : !sym.tensor<[1, 5, 24], f32>
func.func @three_vectors(%x: !sym.tensor<[n, 5], f32>) -> !sym.tensor<[n, 24], f32> {
  %w = cinn_op.parameter {name = "w"} : !sym.tensor<[5, 24], f32>
  %0 = cinn_op.contract %x, %w {spec = "mk,kn->mn"} : !sym.tensor<[n, 24], f32>
  func.return %0 : !sym.tensor<[n, 24], f32>
}
