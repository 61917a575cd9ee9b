// RUN: anyshape-opt %s --split-input-file --verify-diagnostics

// The markers around a repeated layer.

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{count must be from 1 to 4096}}
  %h = cinn_op.repeat %x {count = 0, carried = 1} : !sym.tensor<[n, 4], f32>
  %a, %b = cinn_op.end_repeat %h : !sym.tensor<[n, 4], f32>, !sym.tensor<[n, 4], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{an operand for each carried result, and count for each other}}
  %h = cinn_op.repeat %x {count = 2, carried = 0} : !sym.tensor<[n, 4], f32>
  %a, %b = cinn_op.end_repeat %h : !sym.tensor<[n, 4], f32>, !sym.tensor<[n, 4], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{each row of labels needs count entries}}
  %h = cinn_op.repeat %x {count = 2, carried = 1, labels = [["a"]]} : !sym.tensor<[n, 4], f32>
  %a, %b = cinn_op.end_repeat %h : !sym.tensor<[n, 4], f32>, !sym.tensor<[n, 4], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{it has no cinn_op.end_repeat}}
  %h = cinn_op.repeat %x {count = 2, carried = 1} : !sym.tensor<[n, 4], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{the markers of repeats must come in pairs}}
  %a, %b = cinn_op.end_repeat %x : !sym.tensor<[n, 4], f32>, !sym.tensor<[n, 4], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  %h = cinn_op.repeat %x {count = 2, carried = 1} : !sym.tensor<[n, 4], f32>
  // expected-error @+1 {{its first operands must have the types of the carried values}}
  cinn_op.end_repeat
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  %h = cinn_op.repeat %x {count = 2, carried = 1} : !sym.tensor<[n, 4], f32>
  // expected-error @+1 {{it needs results for each turn}}
  %a = cinn_op.end_repeat %h : !sym.tensor<[n, 4], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  %h = cinn_op.repeat %x {count = 2, carried = 1} : !sym.tensor<[n, 4], f32>
  // expected-error @+1 {{later needs a name for each later turn of a repeat}}
  %w = cinn_op.parameter {name = "u", later = ["v", "w"]} : !sym.tensor<[4, 4], f32>
  %a, %b = cinn_op.end_repeat %h : !sym.tensor<[n, 4], f32>, !sym.tensor<[n, 4], f32>
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  cinn_op.group : none {
    // expected-error @+1 {{it must stand directly in a function}}
    cinn_op.end_repeat
    cinn_op.yield
  }
  func.return
}
