"""Ragged execution: ops that are independent along rows run once over the rows of many calls."""
