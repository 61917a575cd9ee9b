"""Reads the graphs that PyTorch traces, for `torch.compile` and from `torch.export`."""
