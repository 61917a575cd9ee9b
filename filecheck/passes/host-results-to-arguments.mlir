// RUN: anyshape-opt %s -p host-plan-memory,host-results-to-arguments | filecheck %s

!v = !sym.tensor<[n], f32>

// The caller can know the first result's shape, but not the second's.
// CHECK-LABEL: host.func {name = "two"
// CHECK-SAME:    inputs = {{\[}}["x", f32, [<n>]], ["out_0", f32, [<2*n>]]], outputs = {{\[}}["out_1", f32, [<D0>]]]}
// CHECK-NEXT:  ^bb0(%[[X:.*]]: !host.buffer, %[[FIRST:.*]]: !host.buffer):
// CHECK:         host.check {lhs = <_1_0>, relation = "==", rhs = <2*n>
// CHECK-NEXT:    host.call %[[X]], %[[FIRST]] {kernel = "twice"
// CHECK:         %[[SECOND:.*]] = host.alloc {bytes = <4*D0>}
// CHECK:         host.yield %[[SECOND]] {sizes = [<D0>]}
func.func @two(%x: !v) -> (!sym.tensor<[2*n], f32>, !sym.tensor<[D0], f32>) attributes {sym.checked = #sym.literal<true>} {
  %0 = host.launch %x {kernel = "twice", sizes = []} : !sym.tensor<[2*n], f32>
  %1 = host.launch %x {kernel = "count", sizes = []} : !sym.tensor<[], i64>
  cinn_op.bind %1 {symbol = <D0>}
  %2 = host.launch %x {kernel = "compact", sizes = []} : !sym.tensor<[D0], f32>
  func.return %0, %2 : !sym.tensor<[2*n], f32>, !sym.tensor<[D0], f32>
}
