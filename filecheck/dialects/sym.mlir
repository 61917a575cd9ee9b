// RUN: anyshape-opt %s | filecheck %s

// Sizes are printed in one spelling, whichever they are written in.

// CHECK: @fixed(!sym.tensor<[], bool>, !sym.tensor<[0, 3], bf16>, !sym.tensor<[?, 8], u8>)
func.func private @fixed(!sym.tensor<[], bool>, !sym.tensor<[0, 3], bf16>, !sym.tensor<[?, 8], u8>)

// CHECK: @sums(!sym.tensor<[2*n + 1, n, 6], f32>)
func.func private @sums(!sym.tensor<[n + 1 + n, (n + 2) - 2, 2 * 3], f32>)

// CHECK: @quotients(!sym.tensor<[(n + 3) floordiv 4, n mod 2, n], i64>)
func.func private @quotients(!sym.tensor<[(3 + n) floordiv 4, n mod 2, (4*n) floordiv 4], i64>)

// CHECK: @choices(!sym.tensor<[min(512, n), max(a, b), broadcast(a, b)], f16>)
func.func private @choices(!sym.tensor<[min(n, 512), max(b, a), broadcast(b, a)], f16>)

// Names that mean something to sympy are only names.
// CHECK: @names(!sym.tensor<[N, S, E, I, pi], f64>)
func.func private @names(!sym.tensor<[N, S, E, I, pi], f64>)

// CHECK: @literals()
// CHECK-SAME: #sym.literal<[1, -0.0, 1e-05, -inf, nan, true, none, bf16, "a \"b\" // c", <n + 1>]>
func.func private @literals() attributes {
  all = #sym.literal<[1, -0.0, 0.00001, -inf, nan, true, none, bf16, "a \"b\" // c", <1 + n>]>
}
