"""Passes over graphs of tensor ops."""
