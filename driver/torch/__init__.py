"""How the `torch.compile` backend, in `torch_backend.py`, runs a graph."""
