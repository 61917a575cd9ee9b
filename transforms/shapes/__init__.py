"""Shape inference and decomposition. `replay.py` is the engine of both."""
