"""Passes over what a call does between kernels."""
