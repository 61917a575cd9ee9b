// Gives NaN for negative inputs. docs/checking.md finds out why.
func.func @main(%x: !sym.tensor<[n, 4], f32>) -> !sym.tensor<[n], f32> {
  %roots = pd_op.sqrt %x : !sym.tensor<[n, 4], f32>
  %sums = cinn_op.reduce_sum %roots {axes = [1]} : !sym.tensor<[n], f32>
  func.return %sums : !sym.tensor<[n], f32>
}
