// RUN: anyshape-opt %s -t 'llvm{cpu=avx512}' | filecheck %s --check-prefix LLVM
// RUN: anyshape-opt %s -p 'cpu-pipeline{cpu=neon}' -t 'asm{cpu=neon}' | filecheck %s --check-prefix NEON

// Code for any CPU is generated on any host.

// LLVM:     target triple = "x86_64
// LLVM-DAG: define {{.*}}@anyshape_main(
// LLVM-DAG: define {{.*}}alignstack(64)
// LLVM-DAG: fmul {{.*}}<16 x float>
// LLVM-DAG: llvm.masked.store

// NEON-DAG: anyshape_main:
// NEON-DAG: fmul{{.*}}.4s
func.func @main(%x: !sym.tensor<[n], f32>) -> !sym.tensor<[n], f32> {
  %0 = pd_op.multiply %x, %x : !sym.tensor<[n], f32>
  func.return %0 : !sym.tensor<[n], f32>
}
