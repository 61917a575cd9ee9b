"""ONNX Runtime's errors. Each is an `anyshape.Error` too."""

from ....errors import Error, ExecutionError, InputError, ModelError, UnsupportedError


class Fail(Error):
    pass


class InvalidArgument(InputError):
    pass


class NoSuchFile(ModelError):
    pass


class InvalidProtobuf(ModelError):
    pass


class InvalidGraph(ModelError):
    pass


class NotImplemented(UnsupportedError):
    pass


class RuntimeException(ExecutionError):
    pass


class EPFail(Error):
    pass
