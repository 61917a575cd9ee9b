// RUN: ROUNDTRIP

builtin.module {
  kernel.func {name = "scaled_rows", buffers = [["x", f32], ["y", f32]], sizes = [<n0>, <n1>]} : none {
    kernel.loop {axis = <_i0>, extent = <n0>, kind = "parallel", width = 4} : none {
      kernel.scratch {buffer = ["row", f32], size = <n1>} : none {
        %item = kernel.load {buffer = "x", offset = <_i0*n1 + _r0>} : !kernel.scalar<f32>
        %total = kernel.reduce %item {kind = "sum", axes = [[<_r0>, <n1>]], lanes = 1} : !kernel.scalar<f32>
        kernel.let %total
        kernel.loop {axis = <_i1>, extent = <n1 - 1>, kind = "vector", width = 8, start = 1} : none {
          %value = kernel.load {buffer = "x", offset = <_i0*n1 + _i1>} : !kernel.scalar<f32>
          %zero = kernel.const {value = 0.0} : !kernel.scalar<f32>
          %guarded = kernel.choose %value, %zero {guard = <_i0 - 1>} : !kernel.scalar<f32>
          %share = kernel.apply %guarded, %total {kind = "divide"} : !kernel.scalar<f32>
          kernel.store %share {buffer = "row", offset = <_i1>}
        }
        kernel.when {guard = <n1 - 2>} : none {
          kernel.call {routine = "copy", pointers = [["row", 0], ["y", <_i0*n1>]], sizes = [<n1>]}
        } {
          %index = kernel.index {value = <_i0>} : !kernel.scalar<i64>
          %number = kernel.apply %index {kind = "cast"} : !kernel.scalar<f32>
          kernel.store %number {buffer = "y", offset = <_i0*n1>}
        }
      }
    }
  }
}
