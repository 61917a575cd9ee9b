// RUN: anyshape-opt %s -p pd-bind-io --split-input-file | filecheck %s

// Loose ops become @main. Outputs follow their `col`, not their order in the text.
// CHECK-LABEL: func.func @main(%x: !sym.tensor<[n], f32>, %y: !sym.tensor<[?], i64>)
// CHECK-SAME:    sym.inputs = #sym.literal<["image", "ids"]>
// CHECK-SAME:    sym.outputs = #sym.literal<["first", "second"]>
// CHECK-NEXT:    %e = pd_op.exp %x
// CHECK-NEXT:    func.return %y, %e
%x = pd_op.data {name = "image"} : !sym.tensor<[n], f32>
%y = pd_op.data {name = "ids"} : !sym.tensor<[?], i64>
%e = pd_op.exp %x : !sym.tensor<[n], f32>
pd_op.fetch %e {name = "second", col = 1}
pd_op.fetch %y {name = "first", col = 0}

// -----

// In a function, they come after the arguments and results that it has.
// CHECK-LABEL: func.func @mixed(%a: !sym.tensor<[n], f32>, %b: !sym.tensor<[n], f32>)
// CHECK-SAME:    sym.inputs = #sym.literal<["a", "more"]>
// CHECK-SAME:    sym.outputs = #sym.literal<["out_0", "sum"]>
// CHECK-NEXT:    %s = pd_op.add %a, %b
// CHECK-NEXT:    func.return %a, %s
func.func @mixed(%a: !sym.tensor<[n], f32>) -> !sym.tensor<[n], f32> {
  %b = pd_op.data {name = "more"} : !sym.tensor<[n], f32>
  %s = pd_op.add %a, %b : !sym.tensor<[n], f32>
  pd_op.fetch %s {name = "sum"}
  func.return %a : !sym.tensor<[n], f32>
}
