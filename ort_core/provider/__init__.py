"""The provider API: with its submodules, all that a plugin may import from the core."""

from ort_core.errors import EPFail, Fail, InvalidArgument, RuntimeException, Unsupported
from ort_core.execution.compiling import compiling
from ort_core.execution.ownership import detached
from ort_core.execution.rewiring import Rewired
from ort_core.execution.run_state import Event, RunState, current_run
from ort_core.execution.sequence import Call, Kernel, KernelSequence, Program, as_outputs
from ort_core.expressions.expr import Expr
from ort_core.expressions.formula import Formula
from ort_core.graph.nodes import Check, Graph, Node, Value
from ort_core.graph.op_table import OpFunctions, OpTable, bind_attributes, call_with_node
from ort_core.graph.ordering import group_in_order
from ort_core.graph.patterns import Match, Op, Pattern, match
from ort_core.graph.types import (
    Array,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    dtype_code,
    dtype_from_code,
    is_float,
    type_name,
)
from ort_core.plugins.hookspecs import hookimpl
from ort_core.plugins.records import BuildContext, Context, Device, Partition, Settings, Unit
from ort_core.plugins.registry import OpRegistry
from ort_core.threads import delaying_forks, start_thread, system_lock

__all__ = [
    "Array",
    "BuildContext",
    "Call",
    "Check",
    "Context",
    "DType",
    "Device",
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
    "OpFunctions",
    "OpRegistry",
    "OpTable",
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
    "as_outputs",
    "bind_attributes",
    "call_with_node",
    "compiling",
    "current_run",
    "delaying_forks",
    "detached",
    "dtype_code",
    "dtype_from_code",
    "group_in_order",
    "hookimpl",
    "is_float",
    "match",
    "start_thread",
    "system_lock",
    "type_name",
]
