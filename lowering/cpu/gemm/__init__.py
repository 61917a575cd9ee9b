"""Matrix products and convolutions on a CPU. `schedule.py` has the loop nest."""
