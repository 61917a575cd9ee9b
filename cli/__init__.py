"""The `anyshape` and `anyshape-opt` commands."""
