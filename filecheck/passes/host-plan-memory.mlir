// RUN: anyshape-opt %s -p host-plan-memory | filecheck %s

!v = !sym.tensor<[n], f32>
!long = !sym.tensor<[m], f32>

// The third value takes the buffer of the first, which is then as large as either needs.
// CHECK-LABEL: host.func {name = "chain"
// CHECK-NEXT:  ^bb0(%[[X:.*]]: !host.buffer, %{{.*}}: !host.buffer):
// CHECK:         host.let {symbol = <n>, value = <_0_0>}
// CHECK:         %[[A:.*]] = host.alloc {bytes = <{{.*}}max({{.*}})>}
// CHECK-NEXT:    host.call %[[X]], %[[A]] {kernel = "first"
// CHECK-NEXT:    %[[B:.*]] = host.alloc {bytes = <4*n>}
// CHECK-NEXT:    host.call %[[A]], %[[B]] {kernel = "second"
// CHECK-NEXT:    host.call %[[B]], %[[A]] {kernel = "third"
// CHECK-NEXT:    host.free %[[B]]
// CHECK-NEXT:    %[[OUT:.*]] = host.alloc {bytes = <4*n>}
// CHECK-NEXT:    host.call %[[A]], %[[OUT]] {kernel = "fourth"
// CHECK-NEXT:    host.free %[[A]]
// CHECK-NEXT:    host.yield %[[OUT]] {sizes = [<n>]}
func.func @chain(%x: !v, %y: !long) -> !v attributes {sym.checked = #sym.literal<true>} {
  %0 = host.launch %x {kernel = "first", sizes = []} : !v
  %1 = host.launch %0 {kernel = "second", sizes = []} : !v
  %2 = host.launch %1 {kernel = "third", sizes = []} : !long
  %3 = host.launch %2 {kernel = "fourth", sizes = []} : !v
  func.return %3 : !v
}

// Inputs that share a size are checked. An output never shares memory with an input.
// CHECK-LABEL: host.func {name = "passes_through"
// CHECK-NEXT:  ^bb0(%[[X:.*]]: !host.buffer, %{{.*}}: !host.buffer):
// CHECK:         host.check {lhs = <_1_0>, relation = "==", rhs = <n>, message = "axis 0 of input \"y\"
// CHECK:         %[[OUT:.*]] = host.alloc {bytes = <4*n>}
// CHECK-NEXT:    host.copy %[[X]], %[[OUT]] {bytes = <4*n>}
// CHECK-NEXT:    host.yield %[[OUT]] {sizes = [1, <n>]}
func.func @passes_through(%x: !v, %y: !v) -> !sym.tensor<[1, n], f32> attributes {sym.checked = #sym.literal<true>} {
  %0 = cinn_op.reshape %x : !sym.tensor<[1, n], f32>
  func.return %0 : !sym.tensor<[1, n], f32>
}
