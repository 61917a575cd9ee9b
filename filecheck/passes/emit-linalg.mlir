// RUN: anyshape-opt %s -t linalg | filecheck %s

// CHECK:      func.func @main(%arg0: tensor<?x?xf32> {anyshape.name = "x", anyshape.shape = ["n", "n"]})
// CHECK:        cf.assert {{.*}}must be n"
// CHECK:        linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0)>]
// CHECK-SAME:     iterator_types = ["parallel", "reduction"]} ins(%arg0
// CHECK:          arith.maximumf
func.func @main(%x: !sym.tensor<[n, n], f32>) -> !sym.tensor<[n], f32> {
  %0 = cinn_op.reduce_max %x {axes = [0]} : !sym.tensor<[n], f32>
  return %0 : !sym.tensor<[n], f32>
}
