"""What each client of the runtime defines. It also defines `anyshape_poll`, for cancellation."""

from .language import Pointer, native
from .records import Call


@native("host.enter")
def enter(call: Call, function: int) -> None: ...  # Runs compiled code on the call's frame and io.
@native("host.wait")
def wait() -> bool: ...  # Pauses while another thread has a session. False if it is cancelled.
@native("host.delete")
def delete(tensor: Pointer) -> None: ...  # The deleter of every output.
