"""From scheduled kernels and host functions to the loop dialects."""
