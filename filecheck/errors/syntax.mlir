// RUN: anyshape-opt %s --split-input-file --verify-diagnostics

// What the parser and the verifier refuse, before any pass runs.

// expected-error @+1 {{Operation pd_op.frobnicate is not registered}}
%0 = pd_op.frobnicate : !sym.tensor<[], f32>

// -----

// expected-error @+1 {{element type f8 is not supported}}
func.func private @f(!sym.tensor<[n], f8>)

// -----

// expected-error @+1 {{expected a size}}
func.func private @f(!sym.tensor<[n + ], f32>)

// -----

// expected-error @+1 {{rank 17 is above the limit of 16}}
func.func private @f(!sym.tensor<[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1], f32>)

// -----

// expected-error @+1 {{expected a number, string, list, <size>, element type or none}}
%0 = cinn_op.fill {value = one} : !sym.tensor<[], f32>

// -----

// expected-error @+1 {{a string must be UTF-8}}
%0 = pd_op.data {name = "\FF"} : !sym.tensor<[], f32>

// -----

// expected-error @+1 {{lists are nested more than 8 deep}}
%0 = cinn_op.constant {values = [[[[[[[[[1]]]]]]]]]} : !sym.tensor<[], f32>

// -----

// expected-error @+1 {{cinn_op.fill: it has no attribute shape}}
%0 = cinn_op.fill {value = 1.0, shape = [2]} : !sym.tensor<[2], f32>

// -----

// expected-error @+1 {{SSA value used before assignment}}
%0 = pd_op.exp %1 : !sym.tensor<[], f32>
%1 = cinn_op.fill {value = 1.0} : !sym.tensor<[], f32>

// -----

func.func @generic_form_can_name_a_later_value() {
  // expected-error @+1 {{pd_op.exp: operand 0 is used before it is defined}}
  %0 = "pd_op.exp"(%1) : (!sym.tensor<[], f32>) -> !sym.tensor<[], f32>
  %1 = cinn_op.fill {value = 1.0} : !sym.tensor<[], f32>
  func.return
}

// -----

func.func @own_result(%x: index) {
  // expected-error @+1 {{arith.addi: operand 1 is used before it is defined}}
  %0 = arith.addi %x, %0 : index
  func.return
}

// -----

%outside = cinn_op.fill {value = 1.0} : !sym.tensor<[], f32>
cinn_op.derive {name = "w"} : none {
  // expected-error @+1 {{operand 0 is used before it is defined}}
  cinn_op.yield %outside
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{pd_op.softmax: got an unexpected attribute 'dim'}}
  %0 = pd_op.softmax %x {dim = 0} : !sym.tensor<[n], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{pd_op.matmul: missing a required argument: 'y'}}
  %0 = pd_op.matmul %x : !sym.tensor<[n], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) -> !sym.tensor<[n], i32> {
  // expected-error @+1 {{func.return: Expected arguments to have the same types}}
  func.return %x : !sym.tensor<[n], f32>
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{each region must yield 1 values}}
  %0 = cinn_op.group : !sym.tensor<[n], f32> {
    cinn_op.yield %x, %x
  }
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>, %flag: !sym.tensor<[], bool>) {
  // expected-error @+1 {{first values, block arguments and results must pair up}}
  %0 = cinn_op.while %flag, %x : !sym.tensor<[n], f32> {
    cinn_op.yield %flag, %x
  }
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n], f32>) {
  // expected-error @+1 {{expected an operand of bool[]}}
  cinn_op.assert %x {message = "no"}
  func.return
}

// -----

// expected-error @+1 {{attribute relation: expected one of ==, >=}}
cinn_op.require {lhs = 1, relation = "<>", rhs = 2}

// -----

// expected-error @+1 {{pd_op.data: expected the attribute name}}
%0 = pd_op.data : !sym.tensor<[n], f32>

// -----

func.func @checked(%x: !sym.tensor<[n, 8], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{the result is f32[8, n], not f32[n, 8]}}
  %0 = cinn_op.transpose %x {perm = [1, 0]} : !sym.tensor<[n, 8], f32>
  func.return
}

// -----

func.func @checked(%x: !sym.tensor<[a], f32>, %y: !sym.tensor<[b], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{operands must have one shape, but are f32[a] and f32[b]}}
  %0 = cinn_op.add %x, %y : !sym.tensor<[a], f32>
  func.return
}

// -----

// expected-error @+1 {{host.alloc: expected the attribute bytes}}
%0 = host.alloc : !host.buffer

// -----

kernel.func {name = "f", buffers = [["x", f32]], sizes = []} : none {
  // expected-error @+1 {{there is no buffer "y" here}}
  %0 = kernel.load {buffer = "y", offset = 0} : !kernel.scalar<f32>
}

// -----

// expected-error @+1 {{the shape must be fixed}}
%0 = check.random : !sym.tensor<[n], f32>

// -----

%0 = check.random : !sym.tensor<[2], f32>
// expected-error @+1 {{delta must not be negative}}
check.expect_eq %0, %0 {delta = -1.0}

// -----

%0 = check.random : !sym.tensor<[2], f32>
// expected-error @+1 {{every operand must be a matrix}}
check.expect_matmul %0, %0, %0
