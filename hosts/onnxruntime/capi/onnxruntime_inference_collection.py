"""The rest of ONNX Runtime's session, around `anyshape.InferenceSession`."""

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ....driver import inference_session
from ....driver.inference_session import CUDA, ModelMetadata, NodeArg
from ....errors import Error, ExecutionError, InputError, ShapeError, UnsupportedError
from ..options import RunOptions, SessionOptions
from ..values import Array, IOBinding, OrtValue
from . import onnxruntime_pybind11_state as errors


class MissingInput(InputError, ValueError):
    pass


def _load_error(error: Error, source: Any) -> Error:
    if isinstance(error, UnsupportedError):
        return errors.NotImplemented(*error.args)
    if isinstance(error, InputError):
        return errors.InvalidArgument(*error.args)
    if not isinstance(source, bytes) and not os.path.exists(source):
        return errors.NoSuchFile(*error.args)
    if "not an ONNX model" in str(error):
        return errors.InvalidProtobuf(*error.args)
    return errors.Fail(*error.args)


def _provider_options(providers: Sequence[Any], listed: Sequence[Any] | None) -> dict[str, Any]:
    """Each provider's options, which stand beside its name or in a list of their own."""
    if listed and len(listed) != len(providers):
        raise errors.InvalidArgument("providers and provider_options must have the same length")
    pairs = zip(providers, listed or [{}] * len(providers))
    return dict((x, options) if isinstance(x, str) else x for x, options in pairs)


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise errors.InvalidArgument(
                "expected the SessionOptions of the onnxruntime that anyshape provides\n"
                "  help: call replace_onnxruntime() before anything imports onnxruntime"
            )
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._source, self._model_path = (
            path_or_bytes,
            os.fspath(path_or_bytes) if is_path else None,
        )
        self._options = copy.copy(sess_options or SessionOptions())
        self._options.check()
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Any] | None = None
    ) -> None:
        """Reads the model again, as ONNX Runtime does."""
        wanted = _provider_options(providers or (), provider_options)
        try:
            session = inference_session.InferenceSession(self._source, self._options, list(wanted))
        except Error as error:
            raise _load_error(error, self._source) from None
        if CUDA in session.get_providers() and int(wanted[CUDA].get("device_id", 0)):
            raise errors.NotImplemented("only the first GPU is supported")
        self._session, self._inputs = session, session.get_inputs()

    def _described(self, args: Sequence[NodeArg]) -> list[NodeArg]:
        sizes: Mapping[Any, int] = self._options.free_dimensions
        return [x._replace(shape=[sizes.get(n, n) for n in x.shape]) for x in args]

    def get_inputs(self) -> list[NodeArg]:
        return self._described(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._described(self._session.get_outputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._described(self._session.get_overridable_initializers())

    def get_modelmeta(self) -> ModelMetadata:
        return self._session.get_modelmeta()

    def get_providers(self) -> list[str]:
        return self._session.get_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {x: {"device_id": "0"} if x == CUDA else {} for x in self.get_providers()}

    def get_session_options(self) -> SessionOptions:
        return copy.copy(self._options)

    def disable_fallback(self) -> None:
        """A run that fails is never repeated with another provider."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty without one."""
        if self._options.enable_profiling:
            raise errors.NotImplemented("no profile is written\n  help: `anyshape explain` has one")
        return ""

    def _check_feed(self, feed: Mapping[str, Any]) -> None:
        if missing := [x.name for x in self._inputs if x.name not in feed]:
            raise MissingInput(f"the inputs {missing} are missing from the feed {list(feed)}")
        sizes: Mapping[Any, int] = self._options.free_dimensions
        for x in self._inputs if sizes else ():
            for axis, (dim, size) in enumerate(zip(x.shape, OrtValue(feed[x.name]).shape())):
                if sizes.get(dim, size) != size:
                    raise errors.InvalidArgument(
                        f'axis {axis} of input "{x.name}" is {size}, '
                        f"but the options fix {dim} at {sizes[dim]}"
                    )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """An input of `None` takes its default."""
        given = ((name, x) for name, x in input_feed.items() if x is not None)
        feed = {name: x.numpy() if isinstance(x, OrtValue) else x for name, x in given}
        self._check_feed(feed)
        options = run_options or RunOptions()
        try:
            results = [] if options.terminate else self._session.run(output_names, feed)
        except (InputError, ShapeError) as error:
            raise errors.InvalidArgument(*error.args) from None
        except ExecutionError as error:
            raise errors.RuntimeException(*error.args) from None
        if options.terminate:
            raise errors.Fail("the run was terminated")
        return results

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback` on another thread with the outputs, `user_data` and any error's text."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except Error as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding.outputs:
            raise errors.InvalidArgument("no output is bound")
        iobinding.deliver(self.run(list(iobinding.outputs), iobinding.inputs, run_options))
