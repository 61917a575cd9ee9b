// RUN: anyshape-opt %s -p to-primitives --split-input-file --verify-diagnostics

// A requirement that no size can meet is an error at compile time.

func.func @f(%x: !sym.tensor<[m, 2*seq], f32>, %y: !sym.tensor<[2*seq + 1, 10], f32>) {
  // expected-error @below {{pd_op.matmul: contracted sizes of f32[m, 2*seq] and f32[2*seq + 1, 10] must be equal}}
  // expected-note @below {{seq is such that 2*seq is axis 1 of input "x"}}
  %0 = pd_op.matmul %x, %y : !sym.tensor<[?, 10], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 3], f32>, %y: !sym.tensor<[4], f32>) {
  // expected-error @+1 {{the shapes [n, 3] and [4] must broadcast}}
  %0 = pd_op.add %x, %y : !sym.tensor<[?, ?], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[2, 3], f32>) {
  // expected-error-re @+1 {{cinn_op.reshape: f32[2, 3] must have {{.*}} [4, 2]}}
  %0 = cinn_op.reshape %x : !sym.tensor<[4, 2], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 3], f32>) {
  // expected-error @+1 {{axis 2 is out of range for rank 2}}
  %0 = pd_op.softmax %x {axis = 2} : !sym.tensor<[n, 3], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 3], f32>) {
  // expected-error @+1 {{the result is declared f64[n, 3] and inferred as f32[n, 3]}}
  %0 = pd_op.exp %x : !sym.tensor<[n, 3], f64>
  func.return
}

// -----

// A location takes the place of the line in the message.
func.func @f(%x: !sym.tensor<[n, 3], f32>) {
  // expected-error @+1 {{node /head/Transpose: perm [0, 0] must name each axis of f32[n, 3] once}}
  %0 = cinn_op.transpose %x {perm = [0, 0]} : !sym.tensor<[?, ?], f32> loc("node /head/Transpose")
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>, %y: !sym.tensor<[n], i32>) {
  // expected-error @+1 {{operands must have one element type, but are f32[n] and i32[n]}}
  %0 = cinn_op.add %x, %y : !sym.tensor<[n], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], i32>) {
  // expected-error-re @+1 {{exp takes {{.*}} elements, not i32}}
  %0 = cinn_op.exp %x : !sym.tensor<[n], i32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{a condition must be bool, not f32}}
  %0 = cinn_op.select %x, %x, %x : !sym.tensor<[n], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{the bits of f32 cannot be read as i64}}
  %0 = cinn_op.bitcast %x : !sym.tensor<[n], i64>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 3], f32>) {
  // expected-error @+1 {{axes [1, 0] must rise, and stay below rank 2}}
  %0 = cinn_op.reduce_sum %x {axes = [1, 0]} : !sym.tensor<[], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, n], f32>) {
  // expected-error @+1 {{'mm,kn->mn' must read like 'mk,kn->mn', with no label twice in a tensor}}
  %0 = cinn_op.contract %x, %x {spec = "mm,kn->mn"} : !sym.tensor<[n, n], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>, %at: !sym.tensor<[k], i32>) {
  // expected-error @+1 {{indices must be i64}}
  %0 = cinn_op.gather %x, %at {follow = [none]} : !sym.tensor<[k], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{the weight 'w' must have a fixed shape}}
  %0 = pd_op.parameter {name = "w"} : !sym.tensor<[n], f32>
  func.return
}

// -----

func.func @f() -> !sym.tensor<[n], f32> {
  // expected-error @+1 {{no input gives the size n}}
  %0 = cinn_op.fill {value = 1.0} : !sym.tensor<[n], f32>
  func.return %0 : !sym.tensor<[n], f32>
}

// -----

func.func @f(%x: !sym.tensor<[1], f32>) {
  // expected-error @+1 {{no use of the result decides its axis 0}}
  %0 = cinn_op.broadcast %x {axes = [0]} : !sym.tensor<[?], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>, %y: !sym.tensor<[n, 1], f32>, %flag: !sym.tensor<[], bool>) {
  // expected-error @+1 {{a value is f32[n] on one path and f32[n, 1] on another}}
  %0 = pd_op.if %flag : !sym.tensor<[?], f32> {
    cinn_op.yield %x
  } {
    cinn_op.yield %y
  }
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{test.op: this op cannot stand in a graph}}
  "test.op"(%x) : (!sym.tensor<[n], f32>) -> ()
  func.return
}

// -----

// expected-error @unknown {{_i cannot name a size}}
func.func @f(%x: !sym.tensor<[_i], f32>) {
  func.return
}
