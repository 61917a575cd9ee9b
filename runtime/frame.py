"""What compiled code and the runtime agree on.

A run is `main(frame, weights, io)`, where each argument is an array of 64-bit words. `weights`
holds an address for each weight. `io` holds an address and the dims for each input, and has room
for the same of each output.
"""

STATUS, FIRST, SECOND, THREADS, LIVE, PYTHON, POLLED, DEVICE = range(8)
"""The words of a frame. `FIRST` and `SECOND` fill in the message of a failure."""
WORDS = 8

OUT_OF_MEMORY, OVERFLOW, INTERRUPTED, MESSAGES = range(1, 5)
"""The statuses of a failed run. From `MESSAGES` on, they index the program's own messages."""

ENTRY = "anyshape_main"
MAX_THREADS = 1024
