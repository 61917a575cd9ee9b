// RUN: anyshape-opt %s -p 'pd-decompose,cinn-canonicalize{only=DropIdentities}' | filecheck %s --check-prefix DROP
// RUN: anyshape-opt %s -p 'pd-decompose,cinn-canonicalize{only=ComposeViews}' | filecheck %s --check-prefix COMPOSE
// RUN: anyshape-opt %s -p 'pd-decompose,cinn-canonicalize{only=ReshapeBeforeTranspose}' | filecheck %s --check-prefix RESHAPE
// RUN: anyshape-opt %s -p 'pd-decompose,cinn-canonicalize{only=GatherBeforeTranspose}' | filecheck %s --check-prefix GATHER
// RUN: anyshape-opt %s -p 'pd-decompose,cinn-canonicalize{only=OnePlusTanh}' | filecheck %s --check-prefix TANH
// RUN: anyshape-opt %s -p 'pd-decompose,cinn-canonicalize{only=SinkBroadcast}' | filecheck %s --check-prefix BROADCAST
// RUN: anyshape-opt %s -p 'pd-decompose,cinn-canonicalize{only=SinkTranspose}' | filecheck %s --check-prefix SINK

!t = !sym.tensor<[n], f32>

// Subtracting -0 turns -0 into 0.
// DROP-LABEL: func.func @identities(
// DROP:         %[[Y:.*]] = cinn_op.subtract %x
// DROP-NEXT:    func.return %x, %[[Y]]
func.func @identities(%x: !t) -> (!t, !t) {
  %zero = cinn_op.fill {value = 0.0} : !t
  %minus = cinn_op.fill {value = -0.0} : !t
  %0 = cinn_op.subtract %x, %zero : !t
  %1 = cinn_op.subtract %x, %minus : !t
  func.return %0, %1 : !t, !t
}

// COMPOSE-LABEL: func.func @chain(
// COMPOSE-NEXT:    cinn_op.transpose %x {perm = [1, 2, 0]}
// COMPOSE-NEXT:    func.return
// SINK-LABEL:    func.func @chain(
// SINK-COUNT-2:    cinn_op.transpose
func.func @chain(%x: !sym.tensor<[b, s, 8], f32>) -> !sym.tensor<[s, 8, b], f32> {
  %0 = cinn_op.transpose %x {perm = [1, 0, 2]} : !sym.tensor<[s, b, 8], f32>
  %1 = cinn_op.transpose %0 {perm = [0, 2, 1]} : !sym.tensor<[s, 8, b], f32>
  func.return %1 : !sym.tensor<[s, 8, b], f32>
}

// RESHAPE-LABEL: func.func @joined(
// RESHAPE-NEXT:    %[[X:.*]] = cinn_op.reshape %x : !sym.tensor<[6, n], f32>
// RESHAPE-NEXT:    cinn_op.transpose %[[X]] {perm = [1, 0]}
func.func @joined(%x: !sym.tensor<[2, 3, n], f32>) -> !sym.tensor<[n, 6], f32> {
  %0 = cinn_op.transpose %x {perm = [2, 0, 1]} : !sym.tensor<[n, 2, 3], f32>
  %1 = cinn_op.reshape %0 : !sym.tensor<[n, 6], f32>
  func.return %1 : !sym.tensor<[n, 6], f32>
}

// GATHER-LABEL: func.func @slices(
// GATHER:         %[[Y:.*]] = cinn_op.gather %x, {{.*}} {follow = [0, none]}
// GATHER-NEXT:    cinn_op.transpose %[[Y]] {perm = [1, 0]}
func.func @slices(%x: !sym.tensor<[3, 5], f32>, %at: !sym.tensor<[n], i64>) -> !sym.tensor<[n, 3], f32> {
  %0 = cinn_op.transpose %x {perm = [1, 0]} : !sym.tensor<[5, 3], f32>
  %1 = cinn_op.broadcast %at {axes = [0]} : !sym.tensor<[n, 3], i64>
  %2 = cinn_op.gather %0, %1 {follow = [none, 1]} : !sym.tensor<[n, 3], f32>
  func.return %2 : !sym.tensor<[n, 3], f32>
}

// TANH-LABEL: func.func @tail(
// TANH-NOT:     cinn_op.tanh
// TANH:         cinn_op.exp
// TANH:         cinn_op.divide
func.func @tail(%x: !t) -> !t {
  %one = cinn_op.fill {value = 1.0} : !t
  %0 = cinn_op.tanh %x : !t
  %1 = cinn_op.add %one, %0 : !t
  func.return %1 : !t
}

// BROADCAST-LABEL: func.func @indices(
// BROADCAST-NEXT:    %[[Y:.*]] = cinn_op.negate %at : !sym.tensor<[n], i64>
// BROADCAST-NEXT:    cinn_op.broadcast %[[Y]]
func.func @indices(%at: !sym.tensor<[n], i64>) -> !sym.tensor<[n, 3], i64> {
  %0 = cinn_op.broadcast %at {axes = [0]} : !sym.tensor<[n, 3], i64>
  %1 = cinn_op.negate %0 : !sym.tensor<[n, 3], i64>
  func.return %1 : !sym.tensor<[n, 3], i64>
}

// SINK-LABEL: func.func @reduced(
// SINK-NEXT:    %[[Y:.*]] = cinn_op.reduce_sum %x {axes = [2]}
// SINK-NEXT:    cinn_op.transpose %[[Y]] {perm = [1, 0]}
func.func @reduced(%x: !sym.tensor<[2, 3, n], f32>) -> !sym.tensor<[3, 2], f32> {
  %0 = cinn_op.transpose %x {perm = [2, 1, 0]} : !sym.tensor<[n, 3, 2], f32>
  %1 = cinn_op.reduce_sum %0 {axes = [0]} : !sym.tensor<[3, 2], f32>
  func.return %1 : !sym.tensor<[3, 2], f32>
}
