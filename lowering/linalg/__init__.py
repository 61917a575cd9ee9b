"""Writes a function of primitives as upstream MLIR. It is text, since xDSL lacks some ops."""
