"""The `torch.compile` backend. `backend.py` has its entry point."""
