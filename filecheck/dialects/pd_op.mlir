// RUN: ROUNDTRIP

builtin.module {
  %x = pd_op.data {name = "x"} : !sym.tensor<[?, 8], f32>
  %w = pd_op.parameter {name = "linear.w"} : !sym.tensor<[8, 8], f32>
  %bias = pd_op.parameter {name = "norm.b"} : !sym.tensor<[8], f32>
  %axis = pd_op.constant {values = [1]} : !sym.tensor<[], i64>
  %y = pd_op.matmul %x, %w {transpose_y = true} : !sym.tensor<[?, 8], f32>

  // An omitted operand, a list of operands, and several results.
  %normed = pd_op.layer_norm %y, none, %bias {epsilon = 1e-05} : !sym.tensor<[?, 8], f32>
  %joined = pd_op.concat [%x, %normed], %axis : !sym.tensor<[?, 16], f32>
  %sections = pd_op.constant {values = [4, -1]} : !sym.tensor<[2], i64>
  %left, %right = pd_op.split %joined, %sections, %axis : !sym.tensor<[?, 4], f32>, !sym.tensor<[?, 12], f32>

  %flag = pd_op.data {name = "flag"} : !sym.tensor<[], bool>
  pd_op.check %flag {message = "the flag must be set"}
  %chosen = pd_op.if %flag : !sym.tensor<[?, ?], f32> {
    cinn_op.yield %left
  } {
    cinn_op.yield %right
  }
  %looped = pd_op.while %flag, %chosen : !sym.tensor<[?, ?], f32> {
  ^bb0(%carried: !sym.tensor<[?, ?], f32>):
    %next = pd_op.relu %carried : !sym.tensor<[?, ?], f32>
    %again = pd_op.logical_not %flag : !sym.tensor<[], bool>
    cinn_op.yield %again, %next
  }
  pd_op.fetch %looped {name = "out", col = 0}
}
