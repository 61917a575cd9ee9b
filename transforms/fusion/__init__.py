"""Puts primitives into groups, each of which becomes one kernel."""
