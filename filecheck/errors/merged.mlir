// RUN: anyshape-opt %s --split-input-file --verify-diagnostics

// Regions that many calls run together.

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{operands and block arguments must pair up}}
  %0 = cinn_op.merged %x, %x {rows = <n>, total = <t>} : !sym.tensor<[n, 4], f32> {
  ^bb0(%a: !sym.tensor<[t, 4], f32>):
    cinn_op.yield %a
  }
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{must be t rows of a fixed shape}}
  %0 = cinn_op.merged %x {rows = <n>, total = <t>} : !sym.tensor<[n, 4], f32> {
  ^bb0(%a: !sym.tensor<[t, n], f32>):
    cinn_op.yield %a
  }
  func.return
}

// -----

func.func @f(%x: !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{is not n rows of}}
  %0 = cinn_op.merged %x {rows = <n>, total = <t>} : !sym.tensor<[n, 5], f32> {
  ^bb0(%a: !sym.tensor<[t, 4], f32>):
    cinn_op.yield %a
  }
  func.return
}

// -----

host.func {name = "f", inputs = [["x", f32, [1]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{operands, block arguments and reads must pair up}}
  %0 = host.merged %x {rows = 1, total = <t>, reads = [], writes = [4]} : !host.buffer {
  ^bb1(%a: !host.buffer):
    %b = host.alloc {bytes = <4*t>} : !host.buffer
    host.yield %b {sizes = []}
  }
  host.free %0
  host.yield {sizes = []}
}

// -----

host.func {name = "f", inputs = [["x", f32, [1]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{results and writes must pair up}}
  %0 = host.merged %x {rows = 1, total = <t>, reads = [4], writes = [4, 4]} : !host.buffer {
  ^bb1(%a: !host.buffer):
    %b = host.alloc {bytes = <4*t>} : !host.buffer
    host.yield %b {sizes = []}
  }
  host.free %0
  host.yield {sizes = []}
}
