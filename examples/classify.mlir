// The probability of each class, for every token of a batch. docs/tutorial.md follows it down.
func.func @main(%x: !sym.tensor<[batch, seq, 16], f32>, %w: !sym.tensor<[?, classes], f32>)
    -> !sym.tensor<[?, ?], f32> {
  %shape = pd_op.constant {values = [-1, 16]} : !sym.tensor<[2], i64>
  %tokens = pd_op.reshape %x, %shape : !sym.tensor<[?, ?], f32>
  %scores = pd_op.matmul %tokens, %w : !sym.tensor<[?, ?], f32>
  %result = pd_op.softmax %scores : !sym.tensor<[?, ?], f32>
  func.return %result : !sym.tensor<[?, ?], f32>
}
