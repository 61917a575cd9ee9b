"""Groups to kernels, kernels to scheduled loops, and loops to LLVM IR."""
