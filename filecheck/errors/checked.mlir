// RUN: anyshape-opt %s -p pd-infer-shapes --split-input-file --verify-diagnostics

// Attributes, calls, and IR that is marked as checked, which later passes trust.

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{got an unexpected attribute 'axes'}}
  %0 = "pd_op.softmax"(%x) <{axes = 0 : i64}> : (!sym.tensor<[n], f32>) -> !sym.tensor<[n], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{got an unexpected attribute 'axes'}}
  %0 = "pd_op.softmax"(%x) {axes = 0 : i64} : (!sym.tensor<[n], f32>) -> !sym.tensor<[n], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{attribute axis: expected an integer, found "last"}}
  %0 = pd_op.softmax %x {axis = "last"} : !sym.tensor<[n], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{@f calls itself}}
  func.call @f(%x) : (!sym.tensor<[n], f32>) -> ()
  func.return
}

// -----

func.func @g(%x: !sym.tensor<[n, n], f32>) {
  func.return
}
func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{@g has (f32[n, n]), not (f32[n])}}
  func.call @g(%x) : (!sym.tensor<[n], f32>) -> ()
  func.return
}

// -----

func.func @g(%x: !sym.tensor<[3], f32>) {
  func.return
}
func.func @f(%x: !sym.tensor<[2], f32>) {
  // expected-error @+1 {{the argument f32[2] must have the shape [3]}}
  func.call @g(%x) : (!sym.tensor<[2], f32>) -> ()
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{a constant in a graph must be a dense tensor}}
  %0 = arith.constant 1 : i32
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[2, 3], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{must have as many elements as [12], but 6 is never 12}}
  %0 = cinn_op.reshape %x : !sym.tensor<[12], f32>
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{a slice must lie inside f32[n]}}
  %0 = cinn_op.slice %x {start = [1], step = [1]} : !sym.tensor<[n], f32>
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{the result is f32[n], not f32[n + 1]}}
  %0 = cinn_op.exp %x : !sym.tensor<[n + 1], f32>
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{a size is still `?`}}
  %0 = cinn_op.exp %x : !sym.tensor<[?], f32>
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{the size m is used before it is defined}}
  %0 = cinn_op.fill {value = 1.0} : !sym.tensor<[m], f32>
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{this op must be decomposed}}
  %0 = pd_op.exp %x : !sym.tensor<[n], f32>
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{n is never n + 1}}
  cinn_op.require {lhs = <n>, relation = "==", rhs = <n + 1>}
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  %0 = cinn_op.fill {value = 1} : !sym.tensor<[], i64>
  // expected-error @+1 {{n is bound already}}
  cinn_op.bind %0 {symbol = <n>}
  func.return
}

// -----

func.func @main(%c: !sym.tensor<[], bool>, %x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{f32[n] is given where f32[2*n] is declared}}
  %0 = cinn_op.if %c : !sym.tensor<[2*n], f32> {
    cinn_op.yield %x
  } {
    cinn_op.yield %x
  }
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{a condition must be bool[]}}
  cinn_op.if %x : none {
    cinn_op.yield
  } {
    cinn_op.yield
  }
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{its results and stages must be values that it computes}}
  %0 = cinn_op.group {kind = "fused"} : !sym.tensor<[n], f32> {
    cinn_op.yield %x
  }
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{a checked group must end in a full cinn_op.reduce_min of bools}}
  %0 = cinn_op.group {kind = "checked"} : !sym.tensor<[n], f32> {
    %1 = cinn_op.exp %x : !sym.tensor<[n], f32>
    cinn_op.yield %1
  }
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{a bordered group must have one result, from a cinn_op.pad}}
  %0 = cinn_op.group {kind = "bordered"} : !sym.tensor<[n], f32> {
    %1 = cinn_op.exp %x : !sym.tensor<[n], f32>
    cinn_op.yield %1
  }
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{it needs stages}}
  %0 = cinn_op.group {kind = "rows", row_axes = 1} : !sym.tensor<[n], f32> {
    %1 = cinn_op.exp %x : !sym.tensor<[n], f32>
    cinn_op.yield %1
  }
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  %0 = cinn_op.group {kind = "fused"} : !sym.tensor<[n], f32> {
    // expected-error @+1 {{must be the group's only result}}
    %1 = cinn_op.scan %x {kind = "sum", axis = 0} : !sym.tensor<[n], f32>
    %2 = cinn_op.exp %1 : !sym.tensor<[n], f32>
    cinn_op.yield %2
  }
  func.return
}

// -----

func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{it must stand in a group of kind "rows"}}
  cinn_op.stage %x
  func.return
}
