// RUN: anyshape-opt %s -p 'cpu-legalize{cpu=sse2}' | filecheck %s
// RUN: anyshape-opt %s -p 'cpu-legalize{cpu=avx512_vnni}' | filecheck %s --check-prefix KEPT

// CHECK-LABEL: func.func @dot(
// CHECK:         kind = "zext"
// CHECK:         kind = "sext"
// CHECK:         arith.muli {{.*}} : vector<64xi32>
// CHECK-NOT:     native.dot
// KEPT:          native.dot
func.func @dot(%a: vector<64xi8>, %total: vector<16xi32>) {
  %0 = "native.dot"(%a, %a, %total) <{kind = "u8_i8"}> : (vector<64xi8>, vector<64xi8>, vector<16xi32>) -> vector<16xi32>
  func.return
}

// CHECK-LABEL: func.func @scale(
// CHECK:         arith.mulf {{.*}} : vector<16xf64>
// CHECK-NOT:     native.scale
// KEPT:          native.scale
func.func @scale(%x: vector<16xf32>) {
  %0 = "native.scale"(%x, %x) : (vector<16xf32>, vector<16xf32>) -> vector<16xf32>
  func.return
}

// CHECK-LABEL: func.func @half(
// CHECK-NOT:     arith.extf
// CHECK:         func.return
// KEPT:          arith.extf
func.func @half(%x: vector<8xf16>) {
  %0 = arith.extf %x : vector<8xf16> to vector<8xf32>
  func.return
}
