builtin.module {
  func.func @main(%x: !sym.tensor<[S0, S1, 8], f32>) -> !sym.tensor<[S0, S1 floordiv 2 + 1, 6], f32> attributes {sym.inputs = #sym.literal<["x"]>, sym.outputs = #sym.literal<["out_0"]>} {
    %0 = pd_op.constant {values = [-0.21650166809558868, -0.0010751326335594058, -0.012584342621266842, -0.04433552920818329, 0.27632516622543335, -0.16724517941474915]} : !sym.tensor<[6], f32>
    %1 = pd_op.parameter {name = "linear_3.w_0"} : !sym.tensor<[8, 6], f32>
    %2 = pd_op.parameter {name = "gru_cell_0.b_1"} : !sym.tensor<[24], f32>
    %3 = pd_op.parameter {name = "gru_cell_0.b_0"} : !sym.tensor<[24], f32>
    %4 = pd_op.parameter {name = "gru_cell_0.w_1"} : !sym.tensor<[24, 8], f32>
    %5 = pd_op.parameter {name = "gru_cell_0.w_0"} : !sym.tensor<[24, 14], f32>
    %6 = pd_op.constant {values = [0.4183070957660675]} : !sym.tensor<[1], f32>
    %7 = pd_op.constant {values = [0.08402637392282486, 0.08824925869703293, -0.18264207243919373, 0.5487939119338989, -0.4197087585926056, -0.12918788194656372, 0.2877042293548584, -0.529819130897522]} : !sym.tensor<[8, 1], f32>
    %8 = pd_op.constant {values = [-0.06653176993131638, -0.09237010031938553, 0.09929417073726654, -0.3919544219970703, -0.02939428947865963, 0.2923277020454407, 0.2169475108385086, 0.03249597176909447]} : !sym.tensor<[8], f32>
    %9 = pd_op.parameter {name = "linear_1.w_0"} : !sym.tensor<[8, 8], f32>
    %10 = pd_op.constant {values = [0.14727263152599335, -0.2586458921432495, -0.19150301814079285, -0.17119339108467102, 0.39119768142700195, -0.14047469198703766, -0.3431980013847351, 0.1020926758646965]} : !sym.tensor<[8], f32>
    %11 = pd_op.parameter {name = "linear_0.w_0"} : !sym.tensor<[8, 8], f32>
    %12 = pd_op.shape64 %x : !sym.tensor<[3], i64>
    %13 = pd_op.full_int_array {value = [0], dtype = i64} : !sym.tensor<[1], i64>
    %14 = pd_op.full_int_array {value = [1], dtype = i64} : !sym.tensor<[1], i64>
    %15 = pd_op.slice %12, %13, %14 {axes = [0], decrease_axis = [0]} : !sym.tensor<[], i64>
    %16 = pd_op.shape64 %x : !sym.tensor<[3], i64>
    %17 = pd_op.full_int_array {value = [1], dtype = i64} : !sym.tensor<[1], i64>
    %18 = pd_op.full_int_array {value = [2], dtype = i64} : !sym.tensor<[1], i64>
    %19 = pd_op.slice %16, %17, %18 {axes = [0], decrease_axis = [0]} : !sym.tensor<[], i64>
    %20 = pd_op.full {shape = [], value = 2.0, dtype = i64} : !sym.tensor<[], i64>
    %21 = pd_op.floor_divide %19, %20 : !sym.tensor<[], i64>
    %22 = pd_op.full {shape = [1], value = 1.0} : !sym.tensor<[1], f32>
    %23 = pd_op.scale %21, %22 {bias = 1.0} : !sym.tensor<[], i64>
    %24 = pd_op.matmul %x, %11 : !sym.tensor<[S0, S1, 8], f32>
    %25 = pd_op.add %24, %10 : !sym.tensor<[S0, S1, 8], f32>
    %26 = pd_op.full {shape = [], value = 8.0, dtype = i64} : !sym.tensor<[], i64>
    %27 = pd_op.stack [%15, %26] : !sym.tensor<[2], i64>
    %28 = pd_op.full {shape = [1], value = 0.0} : !sym.tensor<[1], f32>
    %29 = pd_op.full_with_tensor %28, %27 {dtype = f32} : !sym.tensor<[S0, 8], f32>
    %30 = pd_op.stack [%15] : !sym.tensor<[1], i64>
    %31 = pd_op.full {shape = [1], value = 0.0} : !sym.tensor<[1], f32>
    %32 = pd_op.full_with_tensor %31, %30 {dtype = i64} : !sym.tensor<[S0], i64>
    %33 = pd_op.full {shape = [], value = 6.0, dtype = i64} : !sym.tensor<[], i64>
    %34 = pd_op.stack [%15, %23, %33] : !sym.tensor<[3], i64>
    %35 = pd_op.full {shape = [1], value = 0.0} : !sym.tensor<[1], f32>
    %36 = pd_op.full_with_tensor %35, %34 {dtype = f32} : !sym.tensor<[S0, S1 floordiv 2 + 1, 6], f32>
    %37 = pd_op.full {shape = [1], value = 0.0, dtype = i64} : !sym.tensor<[1], i64>
    %38 = pd_op.full {shape = [1], value = 1.0, dtype = i64} : !sym.tensor<[1], i64>
    %39 = pd_op.arange %37, %23, %38 {dtype = i64} : !sym.tensor<[S1 floordiv 2 + 1], i64>
    %40 = pd_op.shape64 %39 : !sym.tensor<[1], i64>
    %41 = pd_op.full_int_array {value = [0], dtype = i64} : !sym.tensor<[1], i64>
    %42 = pd_op.full_int_array {value = [1], dtype = i64} : !sym.tensor<[1], i64>
    %43 = pd_op.slice %40, %41, %42 {axes = [0], decrease_axis = [0]} : !sym.tensor<[], i64>
    %44 = pd_op.full {shape = [], value = 0.0, dtype = i64} : !sym.tensor<[], i64>
    %45 = pd_op.less_than %44, %43 : !sym.tensor<[], bool>
    %46 = pd_op.full {shape = [0, 8], value = 0.0} : !sym.tensor<[0, 8], f32>
    %47 = pd_op.full {shape = [0, 0, 1], value = 0.0} : !sym.tensor<[0, 0, 1], f32>
    %48 = pd_op.full {shape = [], value = 0.0, dtype = i64} : !sym.tensor<[], i64>
    %49, %50, %51, %52, %53, %54, %55 = pd_op.while %45, %44, %29, %36, %32, %46, %47, %48 : !sym.tensor<[], i64>, !sym.tensor<[S0, 8], f32>, !sym.tensor<[S0, S1 floordiv 2 + 1, 6], f32>, !sym.tensor<[S0], i64>, !sym.tensor<[D9, 8], f32>, !sym.tensor<[D10, D11, 1], f32>, !sym.tensor<[], i64> {
    ^bb0(%56: !sym.tensor<[], i64>, %57: !sym.tensor<[S0, 8], f32>, %58: !sym.tensor<[S0, S1 floordiv 2 + 1, 6], f32>, %59: !sym.tensor<[S0], i64>, %60: !sym.tensor<[D3, 8], f32>, %61: !sym.tensor<[D4, D5, 1], f32>, %62: !sym.tensor<[], i64>):
      %63 = pd_op.full {shape = [1], value = 1.0} : !sym.tensor<[1], f32>
      %64 = pd_op.scale %56, %63 {bias = 1.0} : !sym.tensor<[], i64>
      %65 = pd_op.stack [%56] : !sym.tensor<[1], i64>
      %66 = pd_op.stack [%64] : !sym.tensor<[1], i64>
      %67 = pd_op.slice %39, [%56], [%64] {axes = [0], decrease_axis = [0]} : !sym.tensor<[], i64>
      %68 = pd_op.matmul %57, %9 : !sym.tensor<[S0, 8], f32>
      %69 = pd_op.add %68, %8 : !sym.tensor<[S0, 8], f32>
      %70 = pd_op.full_int_array {value = [1], dtype = i64} : !sym.tensor<[1], i64>
      %71 = pd_op.unsqueeze %69, %70 : !sym.tensor<[S0, 1, 8], f32>
      %72 = pd_op.add %25, %71 : !sym.tensor<[S0, S1, 8], f32>
      %73 = pd_op.tanh %72 : !sym.tensor<[S0, S1, 8], f32>
      %74 = pd_op.matmul %73, %7 : !sym.tensor<[S0, S1, 1], f32>
      %75 = pd_op.add %74, %6 : !sym.tensor<[S0, S1, 1], f32>
      %76 = pd_op.softmax %75 {axis = 1} : !sym.tensor<[S0, S1, 1], f32>
      %77 = pd_op.transpose %76 {perm = [0, 2, 1]} : !sym.tensor<[S0, 1, S1], f32>
      %78 = pd_op.bmm %77, %x : !sym.tensor<[S0, 1, 8], f32>
      %79 = pd_op.full_int_array {value = [1], dtype = i64} : !sym.tensor<[1], i64>
      %80 = pd_op.squeeze %78, %79 : !sym.tensor<[S0, 8], f32>
      %81 = pd_op.full {shape = [1], value = 6.0, dtype = i32} : !sym.tensor<[1], i32>
      %82 = pd_op.one_hot %59, %81 : !sym.tensor<[S0, 6], f32>
      %83 = pd_op.full {shape = [1], value = 1.0, dtype = i32} : !sym.tensor<[1], i32>
      %84 = pd_op.concat [%80, %82], %83 : !sym.tensor<[S0, 14], f32>
      %85 = pd_op.matmul %84, %5 {transpose_y = true} : !sym.tensor<[S0, 24], f32>
      %86 = pd_op.add %85, %3 : !sym.tensor<[S0, 24], f32>
      %87 = pd_op.matmul %57, %4 {transpose_y = true} : !sym.tensor<[S0, 24], f32>
      %88 = pd_op.add %87, %2 : !sym.tensor<[S0, 24], f32>
      %89 = pd_op.full {shape = [1], value = 1.0, dtype = i32} : !sym.tensor<[1], i32>
      %90, %91, %92 = pd_op.split_with_num %86, %89 {num = 3} : !sym.tensor<[S0, 8], f32>, !sym.tensor<[S0, 8], f32>, !sym.tensor<[S0, 8], f32>
      %93 = pd_op.full {shape = [1], value = 1.0, dtype = i32} : !sym.tensor<[1], i32>
      %94, %95, %96 = pd_op.split_with_num %88, %93 {num = 3} : !sym.tensor<[S0, 8], f32>, !sym.tensor<[S0, 8], f32>, !sym.tensor<[S0, 8], f32>
      %97 = pd_op.add %90, %94 : !sym.tensor<[S0, 8], f32>
      %98 = pd_op.sigmoid %97 : !sym.tensor<[S0, 8], f32>
      %99 = pd_op.add %91, %95 : !sym.tensor<[S0, 8], f32>
      %100 = pd_op.sigmoid %99 : !sym.tensor<[S0, 8], f32>
      %101 = pd_op.multiply %98, %96 : !sym.tensor<[S0, 8], f32>
      %102 = pd_op.add %92, %101 : !sym.tensor<[S0, 8], f32>
      %103 = pd_op.tanh %102 : !sym.tensor<[S0, 8], f32>
      %104 = pd_op.subtract %57, %103 : !sym.tensor<[S0, 8], f32>
      %105 = pd_op.multiply %104, %100 : !sym.tensor<[S0, 8], f32>
      %106 = pd_op.add %105, %103 : !sym.tensor<[S0, 8], f32>
      %107 = pd_op.matmul %106, %1 : !sym.tensor<[S0, 6], f32>
      %108 = pd_op.add %107, %0 : !sym.tensor<[S0, 6], f32>
      %109 = pd_op.full {shape = [1], value = 1.0} : !sym.tensor<[1], f32>
      %110 = pd_op.scale %67, %109 {bias = 1.0} : !sym.tensor<[], i64>
      %111 = pd_op.stack [%67] : !sym.tensor<[1], i64>
      %112 = pd_op.stack [%110] : !sym.tensor<[1], i64>
      %113 = pd_op.full_int_array {value = [1], dtype = i64} : !sym.tensor<[1], i64>
      %114 = pd_op.set_value_with_tensor %58, %108, [%67], [%110], %113 {axes = [1], decrease_axes = [1]} : !sym.tensor<[S0, S1 floordiv 2 + 1, 6], f32>
      %115 = pd_op.full {shape = [1], value = 1.0} : !sym.tensor<[1], f32>
      %116 = pd_op.scale %67, %115 {bias = 1.0} : !sym.tensor<[], i64>
      %117 = pd_op.stack [%67] : !sym.tensor<[1], i64>
      %118 = pd_op.stack [%116] : !sym.tensor<[1], i64>
      %119 = pd_op.slice %114, [%67], [%116] {axes = [1], decrease_axis = [1]} : !sym.tensor<[S0, 6], f32>
      %120 = pd_op.full {shape = [1], value = 1.0, dtype = i64} : !sym.tensor<[1], i64>
      %121 = pd_op.argmax %119, %120 {dtype = i64} : !sym.tensor<[S0], i64>
      %122 = pd_op.full {shape = [1], value = 1.0} : !sym.tensor<[1], f32>
      %123 = pd_op.scale %56, %122 {bias = 1.0} : !sym.tensor<[], i64>
      %124 = pd_op.less_than %123, %43 : !sym.tensor<[], bool>
      cinn_op.yield %124, %123, %106, %114, %121, %80, %76, %67
    }
    func.return %51 : !sym.tensor<[S0, S1 floordiv 2 + 1, 6], f32>
  }
}
