"""What compiled code and the runtime agree on.

A run is `main(frame, weights, io)`, where each argument is an array of 64-bit words. `weights`
holds an address for each weight. `io` holds an address and the dims for each input, and has room
for the same of each output.

The ragged entry runs many calls. Its `io` has a vector with an i64 for each call, then the inputs
of each call in turn, and then the outputs of each. The vector's first element is set to the index
of the call that has failed, or to -1 if the failure is no single call's.
"""

STATUS, FIRST, SECOND, THREADS, LIVE, CLIENT, POLLED, DEVICE = range(8)
"""The words of a frame. `FIRST` and `SECOND` fill in the message of a failure.

`CLIENT` and `POLLED` belong to the client's `anyshape_poll`.
"""
WORDS = 8

OUT_OF_MEMORY, OVERFLOW, INTERRUPTED, MESSAGES = range(1, 5)
"""The statuses of a failed run. From `MESSAGES` on, they index the program's own messages."""

ENTRY = "anyshape_main"
RAGGED_ENTRY = "anyshape_ragged"
MAX_THREADS = 1024
