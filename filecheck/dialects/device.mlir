// RUN: ROUNDTRIP

builtin.module {
  func.func @block(%frame: memref<?xi64>, %data: memref<?xf32>, %n: index, %x: f32) {
    %tile = device.shared {size = 32} : memref<?xf32>
    %other = device.shuffle %x {mask = 16} : f32
    %power = device.approximate %other {kind = "exp2"} : f32
    device.atomic %power, %data, %n {kind = "fadd"}
    device.launch %frame, %n, %n, %n, %data {kernel = "fn_exp"}
    func.return
  }
}
