"""The messages between `SolverProcess` and its child. Each is a pickled pair of a kind and its content."""

from enum import Enum, auto


class Request(Enum):
    """From the parent to the child."""

    LOAD = auto()
    """The pickled adapter, and the options to check."""
    RUN = auto()
    """The `Task`, and its deadline on the monotonic clock."""
    STOP = auto()


class Reply(Enum):
    """From the child to the parent."""

    OPTIONS_CHECKED = auto()
    STARTED = auto()
    POINT = auto()
    BOUND = auto()
    NODES = auto()
    START_STATUS = auto()
    ENDED = auto()
    """What the adapter's `run` returned."""
    USER_ERROR = auto()
    """Whether a `BoxoptError` was an `InputError`, and its message."""
    FAILED = auto()
    """The text of any other exception."""
    EXITED = auto()
    """The child is gone. The parent makes this one itself."""
