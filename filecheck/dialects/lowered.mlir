// RUN: ROUNDTRIP

builtin.module {
  // The `kernel` dialect.
  kernel.func {name = "copy", buffers = [["to", f32], ["from", f32]], sizes = [<count>], schedule = "routine"} : none {
    kernel.loop {axis = <_j>, extent = <count>, kind = "serial"} : none {
      %item = kernel.load {buffer = "from", offset = <_j>} : !kernel.scalar<f32>
      kernel.store %item {buffer = "to", offset = <_j>}
    }
  }
  kernel.func {name = "scaled_rows", buffers = [["x", f32], ["y", f32]], sizes = [<n0>, <n1>]} : none {
    kernel.loop {axis = <_i0>, extent = <n0>, kind = "parallel", width = 4} : none {
      kernel.scratch {buffer = ["row", f32], size = <n1>} : none {
        %item = kernel.load {buffer = "x", offset = <_i0*n1 + _r0>} : !kernel.scalar<f32>
        %total = kernel.reduce %item {kind = "sum", axes = [[<_r0>, <n1>]], lanes = 1} : !kernel.scalar<f32>
        kernel.let %total
        kernel.loop {axis = <_i1>, extent = <n1 - 1>, kind = "vector", width = 8, start = 1} : none {
          %value = kernel.load {buffer = "x", offset = <_i0*n1 + _i1>} : !kernel.scalar<f32>
          %zero = kernel.const {value = 0.0} : !kernel.scalar<f32>
          %guarded = kernel.choose %value, %zero {guard = <_i0 - 1>} : !kernel.scalar<f32>
          %share = kernel.apply %guarded, %total {kind = "divide"} : !kernel.scalar<f32>
          kernel.store %share {buffer = "row", offset = <_i1>}
        }
        kernel.when {guard = <n1 - 2>} : none {
          kernel.call {routine = "copy", pointers = [["y", <_i0*n1>], ["row", 0]], sizes = [<n1>]}
        } {
          %index = kernel.index {value = <_i0>} : !kernel.scalar<i64>
          %number = kernel.apply %index {kind = "cast"} : !kernel.scalar<f32>
          kernel.store %number {buffer = "y", offset = <_i0*n1>}
        }
      }
    }
  }

  // The `host` dialect.
  func.func @launches(%x: !sym.tensor<[n], f32>) -> !sym.tensor<[n], f32> {
    %y = host.launch %x {kernel = "scaled_rows", sizes = [1, <n>]} : !sym.tensor<[n], f32>
    func.return %y : !sym.tensor<[n], f32>
  }
  host.func {name = "main", inputs = [["x", f32, [<n>]], ["flag", bool, []]], outputs = [["y", f32, [<D2>]]]} : none {
  ^bb0(%x: !host.buffer, %flag: !host.buffer):
    host.let {symbol = <n>, value = <_0_0>}
    host.check {lhs = <n>, relation = ">=", rhs = 1, message = "n = {0} is below {1}"}
    %w = host.weight {name = "w", shape = [], dtype = i64} : !host.buffer
    host.bind %w {symbol = <D0>}
    host.assert %flag {message = "the flag must be set"}
    host.test %flag {symbol = <_if0>}
    %first = host.alloc {bytes = <4*n>} : !host.buffer
    host.copy %x, %first {bytes = <4*n>}
    host.if {condition = <_if0>, symbols = []} : none {
      host.call %x, %first {kernel = "scaled_rows", sizes = [1, <n>]}
      host.yield {sizes = []}
    } {
      host.yield {sizes = []}
    }
    %last = host.while %first {first = [<_if0>, <n>], carried = [<D1>], symbols = [<D2>]} : !host.buffer {
    ^bb0(%carried: !host.buffer):
      host.free %carried
      %next = host.alloc {bytes = <8*D1>} : !host.buffer
      host.yield %next {sizes = [0, <2*D1>]}
    }
    host.yield %last {sizes = [<D2>]}
  }

  // The `native` dialect.
  func.func @loops(%frame: memref<?xi64>, %data: memref<?xf32>, %n: index, %v: vector<16xf32>) {
    %lanes = native.step : vector<16xi32>
    %floats = native.convert %lanes {kind = "sitofp"} : vector<16xf32>
    %mask = native.compare %floats, %v {predicate = "olt"} : vector<16xi1>
    %lower = native.select %mask, %floats, %v : vector<16xf32>
    %scaled = native.scale %lower, %floats : vector<16xf32>
    %twice = native.checked %frame, %n, %n {kind = "add"} : index
    %fits = arith.cmpi sle, %n, %twice : index
    native.fail_unless %frame, %fits, %n, %twice {error = "shape", message = "{0} is above {1}"}
    native.parallel %frame, %twice, %n : none {
    ^bb0(%start: index, %stop: index, %thread: index):
      %rest = native.offset %data, %start : memref<?xf32>
      native.prefetch %rest, %stop {level = 2}
      %read = native.gather %rest, %lanes, %mask : vector<16xf32>
      native.scatter %rest, %lanes, %mask, %read
      native.stream_store %scaled, %rest, %n
      native.fence
    }
    native.call %frame, %data, %data, %n, %n {callee = "scaled_rows"}
    func.return
  }

  // The `device` dialect.
  func.func @block(%data: memref<?xf32>, %n: index, %x: f32) attributes {device.reads = #sym.literal<[]>} {
    %tile = device.shared {size = 32} : memref<?xf32>
    %other = device.shuffle %x {mask = 16} : f32
    %power = device.approximate %other {kind = "exp2"} : f32
    device.atomic %power, %data, %n {kind = "fadd"}
    func.return
  }
  func.func @launcher(%frame: memref<?xindex>, %data: memref<?xf32>, %n: index, %x: f32) {
    device.launch %frame, %n, %n, %n, %data, %n, %x {kernel = "block"}
    func.return
  }
}
