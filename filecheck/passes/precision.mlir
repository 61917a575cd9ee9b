// RUN: anyshape-opt %s --split-input-file -p 'to-primitives,cinn-integer-products{left=u8},cinn-encode-weights' | filecheck %s --check-prefix FILE
// RUN: anyshape-opt %s --split-input-file -p 'to-primitives,cinn-narrow-weights{weights=int4}' | filecheck %s --check-prefix INT4
// RUN: anyshape-opt %s --split-input-file -p 'to-primitives,cinn-bf16-products,cpu-prepare-operands{cpu=avx512_bf16},cinn-pack-weights{bytes=256 cpu=avx512_bf16}' | filecheck %s --check-prefix BF16
// RUN: anyshape-opt %s --split-input-file -p 'to-primitives,cinn-bf16-products,cpu-prepare-operands{cpu=avx2}' | filecheck %s --check-prefix WIDE

// Both operands are bytes. The zero point and the scales follow the product.
// FILE-LABEL: func.func @bytes(
// FILE-SAME:    %[[X:[a-z0-9_]+]]:
// FILE:         %[[W:.*]] = cinn_op.parameter {name = "w"}
// FILE:         cinn_op.contract %[[X]], %[[W]] {spec = "mk,kn->mn", accumulator = i32}
// FILE:         cinn_op.reduce_sum
// FILE:         cinn_op.subtract
// FILE:         cinn_op.multiply
// FILE-NOT:     cinn_op.divide {{.*}}[m, 16]
// FILE:         cinn_op.round
func.func @bytes(%x: !sym.tensor<[m, 64], u8>) -> !sym.tensor<[m, 16], u8> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[64, 16], i8>
  %s = pd_op.constant {values = [0.25]} : !sym.tensor<[], f32>
  %z = pd_op.constant {values = [3]} : !sym.tensor<[], u8>
  %a = pd_op.dequantize_linear %x, %s, %z : !sym.tensor<[m, 64], f32>
  %b = pd_op.dequantize_linear %w, %s : !sym.tensor<[64, 16], f32>
  %y = pd_op.matmul %a, %b : !sym.tensor<[m, 16], f32>
  %q = pd_op.quantize_linear %y, %s, %z : !sym.tensor<[m, 16], u8>
  func.return %q : !sym.tensor<[m, 16], u8>
}

// -----

// Only the weight is quantised: two blocks of eight words, with four codes in each.
// FILE-LABEL: func.func @weight(
// FILE:         %[[D:.*]] = cinn_op.decode {{.*}} {bits = 8} : !sym.tensor<[2, 8, 4, 16], f32>
// FILE:         cinn_op.contract %{{.*}}, %[[D]]
func.func @weight(%x: !sym.tensor<[m, 64], f32>) -> !sym.tensor<[m, 16], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[64, 16], i8>
  %s = pd_op.parameter {name = "s"} : !sym.tensor<[2, 16], f32>
  %b = pd_op.dequantize_linear %w, %s {axis = 0, block_size = 32} : !sym.tensor<[64, 16], f32>
  %y = pd_op.matmul %x, %b : !sym.tensor<[m, 16], f32>
  func.return %y : !sym.tensor<[m, 16], f32>
}

// -----

// INT4-LABEL: func.func @floats(
// INT4:         cinn_op.parameter {{.*}} : !sym.tensor<[2, 4, 16], u32>
// INT4:         cinn_op.parameter {{.*}} : !sym.tensor<[2, 16], bf16>
// INT4:         cinn_op.block_product {{.*}} {bits = 4}

// The depth of 63 is padded to pairs, which lie side by side in each column of a panel.
// BF16-LABEL: func.func @floats(
// BF16:         cinn_op.pad {{.*}} : !sym.tensor<[m, 64], bf16>
// BF16:         cinn_op.parameter {{.*}} : !sym.tensor<[1, 32, 64, 2], bf16>
// BF16:         cinn_op.contract {{.*}} {spec = "mka,kan->mn", accumulator = f32}

// WIDE-LABEL: func.func @floats(
// WIDE:         %[[H:.*]] = cinn_op.cast {{.*}} : !sym.tensor<[m, 63], bf16>
// WIDE:         %[[A:.*]] = cinn_op.cast %[[H]] : !sym.tensor<[m, 63], f32>
// WIDE:         cinn_op.contract %[[A]],
func.func @floats(%x: !sym.tensor<[m, 63], f32>) -> !sym.tensor<[m, 16], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[63, 16], f32>
  %y = pd_op.matmul %x, %w : !sym.tensor<[m, 16], f32>
  func.return %y : !sym.tensor<[m, 16], f32>
}
