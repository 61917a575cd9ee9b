// RUN: anyshape-opt %s -p 'apply-pdl{pdl_file="%S/../softmax.pdl"},dce' | filecheck %s

!t = !sym.tensor<[n, m], f32>

// CHECK-LABEL: func.func @columns(
// CHECK-NEXT:    %[[Y:.*]] = pd_op.softmax %x {axis = 0}
// CHECK-NEXT:    func.return %[[Y]]
func.func @columns(%x: !t) -> !t {
  %0 = pd_op.log_softmax %x {axis = 0} : !t
  %1 = pd_op.exp %0 : !t
  func.return %1 : !t
}
