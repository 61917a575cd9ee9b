// RUN: anyshape-opt %s -p cse,dce | filecheck %s

!v = !sym.tensor<[n], f32>

// CHECK-LABEL: func.func @framework_ops(
// CHECK-NEXT:    %a = pd_op.gelu %x {approximate = true}
// CHECK-NEXT:    %exact = pd_op.gelu %x {approximate = false}
// CHECK-NEXT:    func.return %a, %a, %exact
func.func @framework_ops(%x: !v) -> (!v, !v, !v) {
  %a = pd_op.gelu %x {approximate = true} : !v
  %b = pd_op.gelu %x {approximate = true} : !v
  %exact = pd_op.gelu %x {approximate = false} : !v
  %dead = pd_op.exp %exact : !v
  %deader = pd_op.tanh %dead : !v
  func.return %a, %b, %exact : !v, !v, !v
}

// CHECK-LABEL: func.func @zeros_have_signs(
// CHECK-NEXT:    %a = cinn_op.fill {value = 0.0}
// CHECK-NEXT:    %b = cinn_op.fill {value = -0.0}
// CHECK-NEXT:    func.return %a, %b, %a
func.func @zeros_have_signs(%x: !v) -> (!v, !v, !v) {
  %a = cinn_op.fill {value = 0.0} : !v
  %b = cinn_op.fill {value = -0.0} : !v
  %c = cinn_op.fill {value = 0.0} : !v
  func.return %a, %b, %c : !v, !v, !v
}

// Checks stay, and so does an op that names a size which another op uses.
// CHECK-LABEL: func.func @effects(
// CHECK-NEXT:    pd_op.check %flag
// CHECK-NEXT:    pd_op.nonzero %x
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      cinn_op.assert %flag
// CHECK-NEXT:      cinn_op.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    cinn_op.fill
func.func @effects(%x: !v, %flag: !sym.tensor<[], bool>) -> !sym.tensor<[found], f32> {
  pd_op.check %flag {message = "the flag must be set"}
  %places = pd_op.nonzero %x : !sym.tensor<[found, 1], i64>
  %checks = cinn_op.group : !v {
    cinn_op.assert %flag {message = "the flag must be set"}
    cinn_op.yield %x
  }
  %dead = cinn_op.group : !v {
    %exp = cinn_op.exp %x : !v
    cinn_op.yield %exp
  }
  %ones = cinn_op.fill {value = 1.0} : !sym.tensor<[found], f32>
  func.return %ones : !sym.tensor<[found], f32>
}
