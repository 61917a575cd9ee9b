// RUN: anyshape-opt %s -p host-to-loops | filecheck %s

// Sizes are checked before anything is allocated, and their arithmetic cannot wrap round.
// CHECK-LABEL: func.func {{.*}}@main(
// CHECK-SAME:    host.weights = #sym.literal<{{\[\[}}"w", f32, [8]]]>
// CHECK:         %[[ENOUGH:.*]] = arith.cmpi sge
// CHECK:         native.fail_unless %{{.*}}, %[[ENOUGH]], {{.*}} {error = "shape", message = "n = {0} is below {1}"}
// CHECK:         native.checked {{.*}} {kind = "mul"}
// CHECK:         native.call {{.*}} {callee = "{{.*}}alloc{{.*}}"}
// CHECK:         native.call {{.*}} {callee = "fn_outer"}
// CHECK:         func.return
host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = [["y", f32, [<n>, <n>]]]} : none {
^bb0(%x: !host.buffer):
  host.let {symbol = <n>, value = <_0_0>}
  host.check {lhs = <n>, relation = ">=", rhs = 2, message = "n = {0} is below {1}"}
  %w = host.weight {name = "w", shape = [8], dtype = f32} : !host.buffer
  %y = host.alloc {bytes = <4*n*n>} : !host.buffer
  host.call %x, %w, %y {kernel = "fn_outer", sizes = [<n>]}
  host.yield %y {sizes = [<n>, <n>]}
}
