// RUN: anyshape-opt %s --split-input-file --verify-diagnostics

// Launches, calls, and the lifetimes of buffers.

kernel.func {name = "k", buffers = [["x", f32], ["y", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  kernel.store %x {buffer = "y", offset = 0}
}
func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{"k" takes 2 buffers, not 3}}
  %0 = host.launch %x, %x {kernel = "k", sizes = [<n>]} : !sym.tensor<[n], f32>
  func.return
}

// -----

kernel.func {name = "k", buffers = [["x", f32], ["y", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  kernel.store %x {buffer = "y", offset = 0}
}
func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{"y" of "k" holds f32, not i32}}
  %0 = host.launch %x {kernel = "k", sizes = [<n>]} : !sym.tensor<[n], i32>
  func.return
}

// -----

kernel.func {name = "k", buffers = [["x", f32], ["y", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  kernel.store %x {buffer = "y", offset = 0}
}
func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{there is no kernel or function "j"}}
  %0 = host.launch %x {kernel = "j", sizes = [<n>]} : !sym.tensor<[n], f32>
  func.return
}

// -----

kernel.func {name = "k", buffers = [["x", f32], ["y", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  kernel.store %x {buffer = "y", offset = 0}
}
func.func @main(%x: !sym.tensor<[n], f32>) attributes {sym.checked = #sym.literal<true>} {
  // expected-error @+1 {{"k" never writes "x", which is a result}}
  %0, %1 = host.launch {kernel = "k", sizes = [<n>]} : !sym.tensor<[n], f32>, !sym.tensor<[n], f32>
  func.return
}

// -----

kernel.func {name = "k", buffers = [["x", f32], ["y", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  kernel.store %x {buffer = "y", offset = 0}
}
host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{"k" takes 2 buffers, not 1}}
  host.call %x {kernel = "k", sizes = [1]}
  host.yield {sizes = []}
}

// -----

kernel.func {name = "k", buffers = [["x", f32], ["y", f32]], sizes = [<n>]} : none {
  %x = kernel.load {buffer = "x", offset = 0} : !kernel.scalar<f32>
  kernel.store %x {buffer = "y", offset = 0}
}
host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  %w = host.weight {name = "w", shape = [1], dtype = f32} : !host.buffer
  // expected-error @+1 {{"k" would write to a weight}}
  host.call %x, %w {kernel = "k", sizes = [1]}
  host.yield {sizes = []}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = [["y", f32, [2]]]} : none {
^bb0(%x: !host.buffer):
  %a = host.alloc {bytes = 8} : !host.buffer
  host.free %a
  // expected-error @+1 {{operand 0 is used after it is freed}}
  host.yield %a {sizes = [2]}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  %a = host.alloc {bytes = 8} : !host.buffer
  host.free %a
  // expected-error @+1 {{operand 0 is used after it is freed}}
  host.free %a
  host.yield {sizes = []}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{a buffer is neither freed nor yielded}}
  %a = host.alloc {bytes = 8} : !host.buffer
  host.yield {sizes = []}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{operand 0 is not a buffer that this region owns}}
  host.free %x
  host.yield {sizes = []}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  %a = host.alloc {bytes = 8} : !host.buffer
  host.if {condition = 1, symbols = []} : none {
    // expected-error @+1 {{operand 0 is not a buffer that this region owns}}
    host.free %a
    host.yield {sizes = []}
  } {
    host.yield {sizes = []}
  }
  host.yield {sizes = []}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = [["y", f32, [2]]]} : none {
^bb0(%x: !host.buffer):
  %a = host.alloc {bytes = 8} : !host.buffer
  %b = host.while %a {first = [0], carried = [], symbols = []} : !host.buffer {
  ^bb0(%c: !host.buffer):
    host.yield %c {sizes = [0]}
  }
  // expected-error @+1 {{operand 0 is used after it is handed to a loop}}
  host.yield %a {sizes = [2]}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{first, after the condition, must pair up}}
  host.while {first = [], carried = [], symbols = []} : none {
    host.yield {sizes = []}
  }
  host.yield {sizes = []}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = [["y", f32, [2]]]} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{expected 1 buffers}}
  host.yield {sizes = []}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = [["y", f32, [2]]]} : none {
^bb0(%x: !host.buffer):
  %a = host.alloc {bytes = 8} : !host.buffer
  // expected-error @+1 {{the sizes must be the outputs' dims, [2]}}
  host.yield %a {sizes = [3]}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = [["y", f32, [4]]]} : none {
^bb0(%x: !host.buffer):
  %a = host.alloc {bytes = 8} : !host.buffer
  // expected-error @+1 {{the buffer must hold "y", but 8 is below 16}}
  host.yield %a {sizes = [4]}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{the size _0_1 is used before it is defined}}
  host.let {symbol = <n>, value = <_0_1>}
  host.yield {sizes = []}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{attribute relation: expected one of}}
  host.check {lhs = 1, relation = ">", rhs = 0, message = ""}
  host.yield {sizes = []}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{the only fields of a message are}}
  host.check {lhs = 1, relation = ">=", rhs = 0, message = "{size}"}
  host.yield {sizes = []}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{the size must not be negative}}
  %0 = host.alloc {bytes = -4} : !host.buffer
  host.yield {sizes = []}
}

// -----

host.func {name = "main", inputs = [["x", f32, [<n>]]], outputs = []} : none {
^bb0(%x: !host.buffer):
  // expected-error @+1 {{this op cannot stand in a host.func}}
  %0 = arith.constant 1 : i32
  host.yield {sizes = []}
}

// -----

// expected-error @+1 {{it must stand in a host.func}}
host.let {symbol = <n>, value = 1}
