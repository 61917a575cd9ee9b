"""Repeated layers are optimised and lowered once."""
