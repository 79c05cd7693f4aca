"""What a hook does where the provider does not implement it."""

from __future__ import annotations

from collections.abc import Mapping

from ort_core.errors import InvalidArgument
from ort_core.execution.sequence import Call, KernelSequence, Program
from ort_core.plugins.hookspecs import hookimpl
from ort_core.plugins.records import Device, Partition, Unit


@hookimpl(trylast=True)
def ort_devices() -> list[Device]:
    return [Device("no device declared", emulated=True)]


@hookimpl(trylast=True)
def ort_create_provider(options: Mapping[str, str]) -> object:
    if options:
        raise InvalidArgument(f"it takes no options, but was given {', '.join(options)}")
    return object()


@hookimpl(trylast=True)
def ort_partition(proposed: list[list[Unit]]) -> list[list[Unit]]:
    return proposed


@hookimpl(trylast=True)
def ort_compile(partition: Partition) -> Program:
    pairs = zip(partition.units, partition.built, strict=True)
    calls = [Call.of(unit.node, kernel) for unit, kernel in pairs]
    return KernelSequence(partition.graph.inputs, partition.graph.outputs, calls)
