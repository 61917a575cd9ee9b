// RUN: anyshape-opt %s -p pd-decompose --split-input-file --verify-diagnostics | filecheck %s

// Without a schedule, an element becomes primitives. A read that may be left out is padded.
// CHECK-LABEL: func.func @steps(
// CHECK-DAG:     te.index {at = "_0"
// CHECK-DAG:     %[[BEFORE:.*]] = te.padded_view %x {at = ["_0 - 1"]
// CHECK:         cinn_op.select %{{.*}}, %[[BEFORE]], %x
func.func @steps(%x: !sym.tensor<[m], f32>) -> !sym.tensor<[m], f32> {
  %0 = te.compute %x {sizes = [["n", <m>]], inputs = [["A", f32, ["n"]]]} : !sym.tensor<[m], f32> {
    te.stage {name = "B", dtype = f32, axes = [[<_i>, <n>]]} : none {
      %i = kernel.index {value = <_i>} : !kernel.scalar<i64>
      %zero = kernel.index {value = 0} : !kernel.scalar<i64>
      %has_before = kernel.apply %zero, %i {kind = "less"} : !kernel.scalar<bool>
      %previous = kernel.index {value = <_i - 1>} : !kernel.scalar<i64>
      %before = te.read %previous {tensor = "A"} : !kernel.scalar<f32>
      %own = te.read %i {tensor = "A"} : !kernel.scalar<f32>
      %element = kernel.apply %has_before, %before, %own {kind = "select"} : !kernel.scalar<f32>
      te.yield %element
    }
  }
  func.return %0 : !sym.tensor<[m], f32>
}

// -----

// With one it stays whole. What its reads need of the sizes is checked before it.
// CHECK-LABEL: func.func @scheduled(
// CHECK-NEXT:    cinn_op.require {lhs = <m>, relation = ">=", rhs = 8
// CHECK-NEXT:    te.kernel %x {{.*}} schedule = {{..}}"B", "vectorize", "i"]]}
func.func @scheduled(%x: !sym.tensor<[m], f32>) -> !sym.tensor<[8], f32> {
  %0 = te.compute %x {sizes = [["n", <m>]], inputs = [["A", f32, ["n"]]], schedule = [["B", "vectorize", "i"]]} : !sym.tensor<[8], f32> {
    te.stage {name = "B", dtype = f32, axes = [[<_i>, 8]]} : none {
      %i = kernel.index {value = <_i>} : !kernel.scalar<i64>
      %element = te.read %i {tensor = "A"} : !kernel.scalar<f32>
      te.yield %element
    }
  }
  func.return %0 : !sym.tensor<[8], f32>
}

// -----

func.func @malformed() -> !sym.tensor<[8], f32> {
  %0 = te.compute {sizes = [], inputs = []} : !sym.tensor<[8], f32> {
    te.stage {name = "B", dtype = f32, axes = [[<_i>, 8]]} : none {
      %i = kernel.index {value = <_i>} : !kernel.scalar<i64>
      // expected-error @+1 {{te.read: there is no tensor A here}}
      %element = te.read %i {tensor = "A"} : !kernel.scalar<f32>
      te.yield %element
    }
  }
  func.return %0 : !sym.tensor<[8], f32>
}

// -----

func.func @outside(%x: !sym.tensor<[8], f32>) -> !sym.tensor<[5], f32> {
  // expected-error @+1 {{a view must lie inside f32[8]}}
  %0 = te.view %x {at = ["2*_0"], sizes = []} : !sym.tensor<[5], f32>
  func.return %0 : !sym.tensor<[5], f32>
}
