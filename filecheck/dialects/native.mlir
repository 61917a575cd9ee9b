// RUN: ROUNDTRIP

builtin.module {
  func.func @loops(%frame: memref<?xi64>, %data: memref<?xf32>, %n: index, %v: vector<16xf32>) {
    %lanes = native.step : vector<16xi32>
    %floats = native.convert %lanes {kind = "sitofp"} : vector<16xf32>
    %mask = native.compare %floats, %v {predicate = "olt"} : vector<16xi1>
    %lower = native.select %mask, %floats, %v : vector<16xf32>
    %scaled = native.scale %lower, %floats : vector<16xf32>
    %stack = native.alloca {size = 64} : memref<?xf32>
    %twice = native.checked %frame, %n, %n {kind = "add"} : index
    %fits = native.compare %n, %twice {predicate = "sle"} : i1
    native.fail_unless %frame, %fits, %n, %twice {error = "shape", message = "{0} is above {1}"}
    native.parallel %frame, %twice, %n : none {
    ^bb0(%start: index, %stop: index, %thread: index):
      %rest = native.offset %data, %start : memref<?xf32>
      native.prefetch %rest, %stop {level = 2}
      %read = native.gather %rest, %lanes, %mask : vector<16xf32>
      native.scatter %rest, %lanes, %mask, %read
      native.stream_store %scaled, %rest, %n
      native.fence
    }
    native.call %frame, %stack {callee = "routine"}
    func.return
  }
}
