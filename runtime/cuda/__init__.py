"""Runs compiled programs on an NVIDIA GPU. Only opening a device needs the `cuda` extra."""
