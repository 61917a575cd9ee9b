// RUN: anyshape-opt %s -t llvm --split-input-file --verify-diagnostics

// The `native` and `device` dialects, and what the emitter of LLVM IR cannot translate.

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{Expected 3 operands, but got 0}}
  %0 = native.select : f32
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{expected vector<4xi1>, found vector<4xf32>}}
  %0 = native.select %v, %v, %v : vector<4xf32>
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{the predicate is one of false, oeq}}
  %0 = native.compare %v, %v {predicate = "slt"} : vector<4xi1>
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{there is no sitofp from vector<4xf32> to vector<4xf64>}}
  %0 = native.convert %v {kind = "sitofp"} : vector<4xf64>
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{the kind is one of sext}}
  %0 = native.convert %v {kind = "widen"} : vector<4xf64>
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{expected integers}}
  %0 = native.step : vector<4xf32>
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  %0 = native.step : vector<4xi32>
  %1 = vector.create_mask %i : vector<4xi1>
  // expected-error @+1 {{the memory holds f32, not f64}}
  %2 = native.gather %m, %0, %1 : vector<4xf64>
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  %0 = vector.create_mask %i : vector<4xi1>
  // expected-error @+1 {{expected an integer offset for each lane}}
  native.scatter %m, %v, %0, %v
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{the memory holds index, not f32}}
  native.stream_store %v, %frame, %i
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{attribute level: expected one of 1, 2}}
  native.prefetch %m, %i {level = 3}
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{does not verify}}
  %0 = native.offset %m, %i : memref<?xi8>
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{expected f32}}
  %0 = native.scale %i, %i : index
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{operand 'frame' at position 0 does not verify}}
  %0 = native.checked %m, %i, %i {kind = "add"} : index
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{expected an i1 and two indices}}
  native.fail_unless %frame, %i {error = "shape", message = ""}
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{entry arguments do not verify}}
  native.parallel %frame, %i, %i : none {
  ^bb0(%start: index):
  }
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{"anyshape_free" is (memref, memref) -> (), not (memref) -> ()}}
  native.call %frame {callee = "anyshape_free"}
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{there is no kernel or function "system"}}
  native.call {callee = "system"}
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{the mask must be from 0 to 31}}
  %0 = device.shuffle %x {mask = 32} : f32
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{there is no atomic max of f32}}
  device.atomic %x, %m, %i {kind = "max"}
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{attribute kind: expected one of exp2}}
  %0 = device.approximate %x {kind = "log"} : f32
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{expected six i32 and four f32}}
  %0 = device.mma %x {dtype = f16} : vector<4xf32>
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{"f" is not a GPU kernel}}
  device.launch %frame, %i, %i, %i {kernel = "f"}
  func.return
}

// -----

func.func @g(%m: memref<?xf32>) attributes {device.reads = #sym.literal<[]>} {
  func.return
}
func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{"g" takes (memref<?xf32>)}}
  device.launch %frame, %i, %i, %i, %i {kernel = "g"}
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{device.shuffle has no translation to LLVM}}
  %0 = device.shuffle %x {mask = 1} : f32
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{the type vector<2x2xf32> has no translation}}
  %0 = vector.broadcast %x : f32 to vector<2x2xf32>
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{an alloca of dynamic size has no translation}}
  %0 = memref.alloca(%i) : memref<?xf32>
  func.return
}

// -----

func.func @f(%frame: memref<?xindex>, %m: memref<?xf32>, %i: index, %x: f32, %v: vector<4xf32>) {
  // expected-error @+1 {{an extract of other than a fixed lane}}
  %0 = vector.extract %v[4] : f32 from vector<4xf32>
  func.return
}

// -----

// expected-error @+1 {{the function that a call runs takes three}}
func.func @main() attributes {host.inputs = #sym.literal<[]>, host.outputs = #sym.literal<[]>} {
  func.return
}
