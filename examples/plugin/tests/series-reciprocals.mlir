// RUN: anyshape-opt %s -p series-reciprocals | filecheck %s

// CHECK:      %[[QUARTER:.*]] = kernel.const {value = 0.25}
// CHECK-NEXT: kernel.apply %{{.*}}, %[[QUARTER]] {kind = "multiply"}
// CHECK:      %[[THREE:.*]] = kernel.const {value = 3.0}
// CHECK-NEXT: kernel.apply %{{.*}}, %[[THREE]] {kind = "divide"}
kernel.func {name = "twelfth", buffers = [["x", f32], ["y", f32]], sizes = []} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  %four = kernel.const {value = 4.0} : !kernel.scalar<f32>
  %quarter = kernel.apply %x, %four {kind = "divide"} : !kernel.scalar<f32>
  %three = kernel.const {value = 3.0} : !kernel.scalar<f32>
  %twelfth = kernel.apply %quarter, %three {kind = "divide"} : !kernel.scalar<f32>
  kernel.store %twelfth {buffer = "y", offset = 0}
}
