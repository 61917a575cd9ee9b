// RUN: anyshape-opt %s -p pd-bind-io,pd-infer-shapes,pd-decompose,cinn-lower-groups \
// RUN:   --print-between-passes --split-input-file --verify-diagnostics | filecheck %s

// From Paddle: a group that mixes pd_op and cinn_op gets symbolic shapes, and becomes one kernel.

// CHECK-LABEL: IR after pd-infer-shapes
// CHECK:         cinn_op.group : !sym.tensor<[2*S0, S1, 2], f32>
// CHECK-NEXT:      pd_op.exp %x : !sym.tensor<[S0, 2], f32>
// CHECK-NEXT:      cinn_op.reshape %exp : !sym.tensor<[2*S0, 1, 1], f32>
// CHECK-NEXT:      pd_op.subtract %y, %column : !sym.tensor<[2*S0, S1, 2], f32>
// CHECK:         %[[OUT:.*]] = host.launch %x, %y {kernel = "fn_exp_reshape_subtract", sizes = [<S0>, <S1>]}
// CHECK-NEXT:    func.return %[[OUT]]
// CHECK:       kernel.func {name = "fn_exp_reshape_subtract"
// CHECK-NEXT:    kernel.loop {axis = <_i0>, extent = <2*n0>
// CHECK-NEXT:      kernel.loop {axis = <_i1>, extent = <n1>
// CHECK-NEXT:        kernel.loop {axis = <_i2>, extent = 2
// CHECK-DAG:           %[[Y:.*]] = kernel.load {buffer = "in1", offset = <2*_i1 + _i2>}
// CHECK-DAG:           %[[X:.*]] = kernel.load {buffer = "in0", offset = <_i0>}
// CHECK:               %[[EXP:.*]] = kernel.apply %[[X]] {kind = "exp"}
// CHECK:               kernel.apply %[[Y]], %[[EXP]] {kind = "subtract"}
%x = pd_op.data {name = "x"} : !sym.tensor<[?, 2], f32>
%y = pd_op.data {name = "y"} : !sym.tensor<[1, ?, 2], f32>
%out = cinn_op.group : !sym.tensor<[?, ?, 2], f32> {
  %exp = pd_op.exp %x : !sym.tensor<[?, 2], f32>
  %column = cinn_op.reshape %exp : !sym.tensor<[?, 1, 1], f32>
  %difference = pd_op.subtract %y, %column : !sym.tensor<[?, ?, 2], f32>
  cinn_op.yield %difference
}
pd_op.fetch %out {name = "out"}

// -----

// The broadcast's shape is supplied.
// CHECK-LABEL: IR after pd-infer-shapes
// CHECK:         cinn_op.group : !sym.tensor<[1, S0, 128], f32>
// CHECK:         %[[OUT:.*]] = host.launch %x, %y {kernel = "fn_subtract", sizes = [<S0>]}
// CHECK-NEXT:    func.return %[[OUT]]
// CHECK:         kernel.load {buffer = "in0", offset = 0}
%x = pd_op.data {name = "x"} : !sym.tensor<[1, 1, 1], f32>
%y = pd_op.data {name = "y"} : !sym.tensor<[1, S0, 128], f32>
%out = cinn_op.group : !sym.tensor<[1, ?, 128], f32> {
  %wide = cinn_op.broadcast %x {axes = [0, 1, 2]} : !sym.tensor<[1, S0, 128], f32>
  %difference = pd_op.subtract %wide, %y : !sym.tensor<[1, ?, 128], f32>
  cinn_op.yield %difference
}
pd_op.fetch %out {name = "out"}

// -----

// It is inferred from its use.
// CHECK-LABEL: IR after pd-infer-shapes
// CHECK:         cinn_op.group : !sym.tensor<[1, S0, 128], f32>
// CHECK-NEXT:      cinn_op.broadcast %x {axes = [0, 1, 2]} : !sym.tensor<[1, S0, 128], f32>
// CHECK:         host.launch %x, %y {kernel = "fn_subtract", sizes = [<S0>]}
%x = pd_op.data {name = "x"} : !sym.tensor<[1, 1, 1], f32>
%y = pd_op.data {name = "y"} : !sym.tensor<[1, ?, 128], f32>
%out = cinn_op.group : !sym.tensor<[1, ?, 128], f32> {
  %wide = cinn_op.broadcast %x {axes = [0, 1, 2]} : !sym.tensor<[1, ?, 128], f32>
  %difference = pd_op.subtract %wide, %y : !sym.tensor<[1, ?, 128], f32>
  cinn_op.yield %difference
}
pd_op.fetch %out {name = "out"}

// -----

// Paddle's test declares this result as [1, -1, 2], which no size satisfies.
%x = pd_op.data {name = "x"} : !sym.tensor<[?, 2], f32>
%y = pd_op.data {name = "y"} : !sym.tensor<[1, ?, 2], f32>
// expected-error @below {{declared f32[1, ?, 2] and inferred as f32[2*S0, S1, 2], but 2*S0 is never 1}}
// expected-note @below {{S0 is axis 0 of input "x"}}
%out = cinn_op.group : !sym.tensor<[1, ?, 2], f32> {
  %exp = pd_op.exp %x : !sym.tensor<[?, 2], f32>
  %column = cinn_op.reshape %exp : !sym.tensor<[?, 1, 1], f32>
  %difference = pd_op.subtract %y, %column : !sym.tensor<[?, ?, 2], f32>
  cinn_op.yield %difference
}
pd_op.fetch %out {name = "out"}
