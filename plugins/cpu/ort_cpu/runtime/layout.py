"""The memory that Python and the generated scheduler share. It is all int64 words."""

from typing import Any, NamedTuple

# Words of the state that a thread pool shares. What different threads write lies 128 bytes apart.
LINE = 16
BUSY, STATUS, SIZE, TICKETS = range(0, 4 * LINE, LINE)
LEFT, SHARERS, LOOKS, JOB = range(1, 5)  # after each ticket, so that one transfer brings all

# The first arrays of the tuple that `Runner` is given. Inputs and outputs follow.
# An arena starts with each thread's scratch memory, and then the running batch's parts.
TABLE, SLOTS, ARENA, POOL, FIRST_OPERAND = range(5)


class Part(NamedTuple):
    """One step of a batch, with the items from `first` on. The kernel's arguments follow it."""

    kernel: Any
    first: Any
    previous: Any  # the address of a part
    position: Any  # of the step in the table


class Job(NamedTuple):
    """`part` is the address of the one that has the last item."""

    part: Any
    scratch: Any
    scratch_size: Any


class TableHeader(NamedTuple):
    """The steps follow it, up to the position `end`. That slot has one thread's scratch size."""

    end: Any
    scratch_slot: Any


class StepHeader(NamedTuple):
    """Its arguments follow it: those of `Effort`, and then the kernel's.

    It must wait for the steps up to the position `awaited`, and for those from `node_start` on.
    """

    kernel: Any
    argument_count: Any
    awaited: Any
    node_start: Any


class Argument(NamedTuple):
    """The sum of the address of an array, unless that is `NO_ARRAY`, a slot and a number."""

    array: Any
    slot: Any
    addend: Any


class Effort(NamedTuple):
    items: Any
    cycles: Any


class Cell(NamedTuple):
    """A `LoopDriver` has one for each array. After an iteration it takes the address of its
    `source` cell, plus its `stride`, with the bits of its `toggle` flipped.
    """

    address: Any
    source: Any
    stride: Any
    toggle: Any


class Method(NamedTuple):
    """CPython's `PyMethodDef`, and then the addresses of the functions that an `Entry` calls."""

    name: Any
    entry: Any
    flags: Any
    doc: Any
    runner: Any
    PyLong_AsLongLong: Any
    PyLong_FromLongLong: Any
    PyEval_SaveThread: Any
    PyEval_RestoreThread: Any


HEADER, STEP_HEADER, ARGUMENT, EFFORT, CELL, PART = (
    len(record._fields) for record in (TableHeader, StepHeader, Argument, Effort, Cell, Part)
)
ADDRESS, SOURCE, STRIDE, TOGGLE = Cell._make(range(CELL))
ADDEND = Argument._fields.index("addend")
NO_ARRAY = -1

MAX_ARGUMENTS = 256  # arrays, of a region that a `LoopDriver` runs
MAX_PARTS = 8  # of a batch
SHARED_CYCLES = 3000  # below this, a step is not worth sharing
THREAD_CYCLES = 1500  # of a shared step, for each further thread
LOOK_CYCLES = 5000  # of a thread's share, for each further ticket that it may look at
BAD_INDEX = 1  # what a kernel returns instead of 0, to fail the run
