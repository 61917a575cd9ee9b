// RUN: anyshape-opt %s -p native-to-upstream | filecheck %s

// CHECK-LABEL: func.func @kernel(
// CHECK-NOT:     native.
// CHECK:         scf.if
// CHECK:           "vector.step"() : () -> vector<4xindex>
// CHECK:           "arith.cmpi"({{.*}}) <{predicate = 2 : i64}> : (vector<4xindex>, vector<4xindex>) -> vector<4xi1>
// CHECK:           "vector.gather"(%x,
// CHECK:         cf.assert {{.*}}"a size needs more than 64 bits"
// CHECK:         func.call @anyshape_alloc({{.*}}) : (index, index) -> index
// CHECK-NOT:     native.
// CHECK:       func.func private @anyshape_alloc(index, index) -> index
func.func @kernel(%frame: memref<?xindex>, %x: memref<?xf32>, %n: index) {
  native.parallel %frame, %n, %n : none {
  ^bb0(%start: index, %stop: index, %thread: index):
    %steps = native.step : vector<4xindex>
    %limit = vector.broadcast %stop : index to vector<4xindex>
    %mask = native.compare %steps, %limit {predicate = "slt"} : vector<4xi1>
    %v = native.gather %x, %steps, %mask : vector<4xf32>
  }
  %size = native.checked %frame, %n, %n {kind = "mul"} : index
  %buffer = native.call %frame, %size {callee = "anyshape_alloc"} : memref<?xi8>
  return
}
