// RUN: ROUNDTRIP

builtin.module {
  func.func @matmul(%a: !sym.tensor<[m, k], f32>, %b: !sym.tensor<[n, k], f32>) -> !sym.tensor<[m, n], f32> {
    %c = pd_op.matmul %a, %b {transpose_y = true} : !sym.tensor<[m, n], f32>
    func.return %c : !sym.tensor<[m, n], f32>
  }
  func.func @product() attributes {description = "a dynamic product, with its right operand transposed"} {
    %a = check.random {seed = 1} : !sym.tensor<[5, 33], f32>
    %b = check.random {seed = 2} : !sym.tensor<[7, 33], f32>
    %c = check.call %a, %b {callee = "matmul"} : !sym.tensor<[5, 7], f32>
    check.expect_matmul %c, %a, %b {transpose_rhs = true}
    func.return
  }
  func.func @identity() {
    %fixed = pd_op.constant {values = [0.5, 1.0, 2.0]} : !sym.tensor<[3], f32>
    %x = check.opaque %fixed : !sym.tensor<[n], f32>
    %log = pd_op.log %x : !sym.tensor<[n], f32>
    %again = pd_op.exp %log : !sym.tensor<[n], f32>
    check.expect_eq %again, %fixed {delta = 1e-06}
    func.return
  }
}
