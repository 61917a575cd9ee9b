"""What differs when kernels are scheduled and written for an NVIDIA GPU."""
