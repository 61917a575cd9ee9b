"""From the loop dialects to the text of LLVM IR."""
