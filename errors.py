"""The errors that bad input can cause."""

from pathlib import Path


class Error(Exception):
    """Base of every error that bad input can cause."""


class ModelError(Error):
    """A model, IR file or artifact is missing, damaged or malformed."""


class UnsupportedError(Error):
    """The input is valid, but needs something that anyshape or this machine lacks."""


class ShapeError(Error):
    """Sizes or element types do not fit together, at compile time or at run time."""


class RefutedError(ShapeError):
    """What an op requires of its sizes fails at every size."""


class InputError(Error):
    """An executable was called with the wrong number, type or rank of arrays."""


class ExecutionError(Error):
    """A run could not finish: an index out of range, or no memory."""


def no_truth_value(instead: str) -> ModelError:
    """For `if x:` on a value that a program is still being built from."""
    return ModelError(
        "a value has no truth value until the program runs\n"
        f"  help: use {instead} for `if`, & | ~ for and, or, not, and `is None` to test for None"
    )


RULE_FAILURES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a rule raises when it trips on an attribute that nothing has checked, or on its own bug."""


def malformed_or_bug(subject: str, error: Exception) -> ModelError:
    """For one of `RULE_FAILURES`, whose cause is unknown. It says where the rule failed."""
    package, place, frame = Path(__file__).parent, "", error.__traceback__
    while frame is not None:
        if (path := Path(frame.tb_frame.f_code.co_filename)).is_relative_to(package):
            place = f" at {path.relative_to(package).as_posix()}:{frame.tb_lineno}"
        frame = frame.tb_next
    return ModelError(
        f"either {subject} is malformed, or anyshape has a bug: {error!r}{place}\n"
        "  help: if the tool that wrote it accepts it, report this message"
    )
