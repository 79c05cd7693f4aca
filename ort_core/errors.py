"""onnxruntime's exception classes, and the refusal that providers raise."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fspath


class Fail(Exception):
    """A run, or the making of a session, failed."""


class InvalidArgument(Exception):
    """A feed, an output name, an index or an option is wrong."""


class NoSuchFile(Exception):
    """The model, or a file that it refers to, does not exist."""


class InvalidProtobuf(Exception):
    """The bytes are not an ONNX model."""


class InvalidGraph(Exception):
    """The model parses, but its graph is not valid."""


class NotImplemented(Exception):
    """The model is valid, but no chosen provider can run one of its nodes."""


class RuntimeException(Exception):
    """The machine ran out of something, such as memory."""


class EPFail(Exception):
    """A provider could not start, or its device failed."""


class ModelLoadCanceled(Fail):
    """The options' load cancellation flag is set."""


class ModelRequiresCompilation(Fail):
    """A device would have to compile, and `session.disable_model_compile` forbids that."""


class Unsupported(Exception):
    """A provider's refusal. The message is the reason that `explain()` shows."""


SESSION_ERRORS = (
    Fail,
    InvalidArgument,
    NoSuchFile,
    InvalidProtobuf,
    InvalidGraph,
    NotImplemented,
    RuntimeException,
    EPFail,
)


@contextmanager
def naming_model(source: PathLike[str] | bytes, action: str = "load") -> Iterator[None]:
    """Says in an error which model it is about."""
    try:
        yield
    except SESSION_ERRORS as error:
        model = "the model" if isinstance(source, bytes) else f"the model {fspath(source)!r}"
        raise type(error)(f"cannot {action} {model}: {error}") from error.__cause__


def require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise InvalidArgument(
            f"values cannot be placed on the device {device_type!r}: use 'cpu', "
            "and each provider moves them to its own device"
        )
