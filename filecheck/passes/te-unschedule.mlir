// RUN: anyshape-opt %s -p pd-decompose,te-unschedule | filecheck %s
// RUN: anyshape-opt %s -p pd-decompose,cinn-op-fusion,te-unschedule | filecheck %s

// Each stage becomes primitives, and the check that the read needs stays.
// CHECK-LABEL: func.func @two_stages(
// CHECK-NEXT:    cinn_op.require {lhs = <m>, relation = ">=", rhs = 8
// CHECK-NEXT:    %[[EXP:.*]] = cinn_op.exp %x
// CHECK-NEXT:    %[[HEAD:.*]] = te.view %[[EXP]] {at = ["_0"]
// CHECK-NEXT:    func.return %[[HEAD]]
func.func @two_stages(%x: !sym.tensor<[m], f32>) -> !sym.tensor<[8], f32> {
  %0 = te.compute %x {sizes = [["n", <m>]], inputs = [["A", f32, ["n"]]],
    stages = [
      ["E", f32, [["i", "n"]], [], [["index", "_i"], ["read", "A", 0], ["exp", 1]]],
      ["B", f32, [["i", "8"]], [], [["index", "_i"], ["read", "E", 0]]]],
    schedule = [["B", "unroll", "i"], ["E", "compute_at", "B", "i"]]} : !sym.tensor<[8], f32>
  func.return %0 : !sym.tensor<[8], f32>
}
