"""Writes a model as files that run without Python: a C object file, or a WebAssembly module."""
