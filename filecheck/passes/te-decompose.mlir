// RUN: anyshape-opt %s -p pd-decompose --split-input-file --verify-diagnostics | filecheck %s

// Without a schedule, an element becomes primitives. A read that may be left out is padded.
// CHECK-LABEL: func.func @steps(
// CHECK-DAG:     te.index {at = "_0"
// CHECK-DAG:     %[[BEFORE:.*]] = te.padded_view %x {at = ["_0 - 1"]
// CHECK:         cinn_op.select %{{.*}}, %[[BEFORE]], %x
func.func @steps(%x: !sym.tensor<[m], f32>) -> !sym.tensor<[m], f32> {
  %0 = te.compute %x {sizes = [["n", <m>]], inputs = [["A", f32, ["n"]]], stages = [
    ["B", f32, [["i", "n"]], [], [
      ["index", "_i"], ["index", "0"], ["less", 1, 0],
      ["index", "_i - 1"], ["read", "A", 3], ["read", "A", 0], ["select", 2, 4, 5]]]]
  } : !sym.tensor<[m], f32>
  func.return %0 : !sym.tensor<[m], f32>
}

// -----

// With one it stays whole. What its reads need of the sizes is checked before it.
// CHECK-LABEL: func.func @scheduled(
// CHECK-NEXT:    cinn_op.require {lhs = <m>, relation = ">=", rhs = 8
// CHECK-NEXT:    te.kernel %x {{.*}} schedule = {{..}}"B", "vectorize", "i"]]}
func.func @scheduled(%x: !sym.tensor<[m], f32>) -> !sym.tensor<[8], f32> {
  %0 = te.compute %x {sizes = [["n", <m>]], inputs = [["A", f32, ["n"]]],
    stages = [["B", f32, [["i", "8"]], [], [["index", "_i"], ["read", "A", 0]]]],
    schedule = [["B", "vectorize", "i"]]} : !sym.tensor<[8], f32>
  func.return %0 : !sym.tensor<[8], f32>
}

// -----

func.func @malformed() -> !sym.tensor<[8], f32> {
  // expected-error @+1 {{malformed tensor expression}}
  %0 = te.compute {sizes = [], inputs = [], stages = [["B", f32, [["i", "8"]], [], [["exp", 3]]]]} : !sym.tensor<[8], f32>
  func.return %0 : !sym.tensor<[8], f32>
}

// -----

func.func @outside(%x: !sym.tensor<[8], f32>) -> !sym.tensor<[5], f32> {
  // expected-error @+1 {{a view must lie inside f32[8]}}
  %0 = te.view %x {at = ["2*_0"], sizes = []} : !sym.tensor<[5], f32>
  func.return %0 : !sym.tensor<[5], f32>
}
