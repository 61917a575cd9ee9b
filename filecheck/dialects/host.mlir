// RUN: ROUNDTRIP

builtin.module {
  func.func @launches(%x: !sym.tensor<[n], f32>) -> !sym.tensor<[n], f32> {
    %y = host.launch %x {kernel = "fn_exp", sizes = [<n>]} : !sym.tensor<[n], f32>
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
      host.call %x, %first {kernel = "fn_exp", sizes = [<n>]}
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
}
