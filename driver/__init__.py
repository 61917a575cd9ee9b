"""Loads programs, and takes them through the pipeline."""
