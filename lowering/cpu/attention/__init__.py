"""The CPU schedules of attention: in tiles for many queries, and along the keys for few."""
