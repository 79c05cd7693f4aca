"""The stable tier of the provider API. Its submodules are the toolkits, and a plugin imports
nothing else from the core. docs/reference.md describes both.
"""

from ort_core.errors import EPFail, Fail, InvalidArgument, RuntimeException, Unsupported
from ort_core.execution.compiling import compiling
from ort_core.execution.device_array import DeviceArray
from ort_core.execution.ownership import detached
from ort_core.execution.rewiring import Rewired
from ort_core.execution.run_state import Event, RunState, current_run
from ort_core.execution.sequence import Call, Kernel, KernelSequence, Program
from ort_core.expressions.expr import Expr
from ort_core.expressions.formula import Formula
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.patterns import Match, Op, Pattern, match
from ort_core.graph.types import (
    Array,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    dtype_from_code,
    is_float,
)
from ort_core.plugins.hookspecs import hookimpl
from ort_core.plugins.records import BuildContext, Context, Device, Partition, Settings, Unit
from ort_core.plugins.registry import OpRegistry
from ort_core.threads import delaying_forks, in_parallel, start_thread, system_lock

__all__ = [
    "Array",
    "BuildContext",
    "Call",
    "Context",
    "DType",
    "Device",
    "DeviceArray",
    "EPFail",
    "Event",
    "Expr",
    "Fail",
    "Formula",
    "Graph",
    "InvalidArgument",
    "Kernel",
    "KernelSequence",
    "MapType",
    "Match",
    "Node",
    "Op",
    "OpRegistry",
    "OptionalType",
    "Partition",
    "Pattern",
    "Program",
    "Rewired",
    "RunState",
    "RuntimeException",
    "SequenceType",
    "Settings",
    "TensorType",
    "Unit",
    "Unsupported",
    "Value",
    "ValueType",
    "compiling",
    "current_run",
    "delaying_forks",
    "detached",
    "dtype_from_code",
    "hookimpl",
    "in_parallel",
    "is_float",
    "match",
    "start_thread",
    "system_lock",
]
