"""Turns the functions of `abi/` into LLVM IR, and its records into constants or into memory."""
