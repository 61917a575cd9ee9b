// RUN: ROUNDTRIP

// The function is marked as checked, so each result's type is verified too.
builtin.module {
  func.func @main(%x: !sym.tensor<[n, 8], f32>, %rows: !sym.tensor<[k], i64>, %flag: !sym.tensor<[], bool>, %count: !sym.tensor<[], i64>) attributes {sym.checked = #sym.literal<true>} {
    %w = cinn_op.parameter {name = "w"} : !sym.tensor<[8, 4], f32>
    %c = cinn_op.constant {values = [0.5, -2.0]} : !sym.tensor<[2], f32>
    %ones = cinn_op.fill {value = 1.0} : !sym.tensor<[n, 8], f32>
    %iota = cinn_op.iota {axis = 0} : !sym.tensor<[n], i32>
    %shape = cinn_op.generate_shape {values = [<2*n>, 4]} : !sym.tensor<[2], i64>

    %sum = cinn_op.add %x, %ones : !sym.tensor<[n, 8], f32>
    %less = cinn_op.less %x, %ones : !sym.tensor<[n, 8], bool>
    %picked = cinn_op.select %less, %x, %sum : !sym.tensor<[n, 8], f32>
    %half = cinn_op.cast %picked : !sym.tensor<[n, 8], f16>
    %bits = cinn_op.bitcast %half : !sym.tensor<[n, 8], u16>

    %flat = cinn_op.reshape %x : !sym.tensor<[2*n, 4], f32>
    %turned = cinn_op.transpose %x {perm = [1, 0]} : !sym.tensor<[8, n], f32>
    %wide = cinn_op.broadcast %c {axes = [1]} : !sym.tensor<[n, 2], f32>
    %odd = cinn_op.slice %x {start = [0, 1], step = [1, 2]} : !sym.tensor<[n, 4], f32>
    %windows = cinn_op.window %x {axes = [1], size = [3], stride = [2], dilation = [1]} : !sym.tensor<[n, 3, 3], f32>
    %twice = cinn_op.concat %x, %sum {axis = 0} : !sym.tensor<[2*n, 8], f32>
    %padded = cinn_op.pad %x {low = [1, 0], high = [<k>, 0], value = -inf} : !sym.tensor<[k + n + 1, 8], f32>
    %places = cinn_op.broadcast %rows {axes = [0]} : !sym.tensor<[k, 8], i64>
    %taken = cinn_op.gather %x, %places {follow = [none, 1]} : !sym.tensor<[k, 8], f32>
    %put = cinn_op.scatter %x, %taken, %places {follow = [none, 1], combine = "sum"} : !sym.tensor<[n, 8], f32>

    %running = cinn_op.scan %x {kind = "max", axis = 0} : !sym.tensor<[n, 8], f32>
    %product = cinn_op.contract %x, %w {spec = "mk,kn->mn"} : !sym.tensor<[n, 4], f32>
    %total = cinn_op.group {why = "it is needed in memory"} : !sym.tensor<[n], f32> {
      %exp = cinn_op.exp %x : !sym.tensor<[n, 8], f32>
      %reduced = cinn_op.reduce_sum %exp {axes = [1]} : !sym.tensor<[n], f32>
      cinn_op.yield %reduced
    }

    cinn_op.require {lhs = <n>, relation = ">=", rhs = 1, message = "a row is needed"}
    cinn_op.assert %flag {message = "the flag must be set"}
    cinn_op.bind %count {symbol = <D0>}
    %either = cinn_op.if %flag : !sym.tensor<[D1, 8], f32> {
      cinn_op.yield %x
    } {
      cinn_op.yield %twice
    }
    %last = cinn_op.while %flag, %x : !sym.tensor<[n, 8], f32> {
    ^bb0(%carried: !sym.tensor<[n, 8], f32>):
      cinn_op.yield %flag, %carried
    }
    func.return
  }
  cinn_op.derive {name = "w"} : none {
    %stored = cinn_op.parameter {name = "w_t"} : !sym.tensor<[4, 8], f32>
    %derived = cinn_op.transpose %stored {perm = [1, 0]} : !sym.tensor<[8, 4], f32>
    cinn_op.yield %derived
  }
}
