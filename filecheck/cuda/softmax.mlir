// RUN: anyshape-opt %s -t ptx | filecheck %s

// The first bucket holds a row in registers: it reads 16 bytes at a time, and only once.
// CHECK:       .target sm_80
// CHECK-LABEL: .entry {{.*}}_k0(
// CHECK:         ld.global.nc.v4
// CHECK:         shfl.sync.bfly.b32
// CHECK:         st.shared
// CHECK:         bar.sync
// CHECK-NOT:     ld.global
// CHECK:         st.global.v4
// CHECK-LABEL: .entry {{.*}}_k1(
func.func @main(%x: !sym.tensor<[rows, n], f32>) -> !sym.tensor<[rows, n], f32> {
  %y = pd_op.softmax %x : !sym.tensor<[rows, n], f32>
  func.return %y : !sym.tensor<[rows, n], f32>
}
