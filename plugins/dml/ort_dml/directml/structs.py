"""The structs of Direct3D 12 and DirectML, but for each operator's own. An omitted member is 0."""

from __future__ import annotations

from ctypes import Structure, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any


class _Struct(Structure):
    """It keeps alive what its pointers were made from."""

    def __init__(self, **members: Any) -> None:
        assert all(hasattr(type(self), name) for name in members)  # ctypes takes any name
        super().__init__(**members)
        self.kept = members


def _struct(name: str, /, **members: type) -> Any:
    return type(name, (_Struct,), {"_fields_": list(members.items())})


CommandQueueDesc = _struct(
    "D3D12_COMMAND_QUEUE_DESC", type=c_uint32, priority=c_uint32, flags=c_uint32, node_mask=c_uint32
)
HeapProperties = _struct(
    "D3D12_HEAP_PROPERTIES",
    type=c_uint32,
    cpu_page_property=c_uint32,
    memory_pool_preference=c_uint32,
    creation_node_mask=c_uint32,
    visible_node_mask=c_uint32,
)
ResourceDesc = _struct(
    "D3D12_RESOURCE_DESC",
    dimension=c_uint32,
    alignment=c_uint64,
    width=c_uint64,
    height=c_uint32,
    depth=c_uint16,
    mip_levels=c_uint16,
    format=c_uint32,
    sample_count=c_uint32,
    sample_quality=c_uint32,
    layout=c_uint32,
    flags=c_uint32,
)
DescriptorHeapDesc = _struct(
    "D3D12_DESCRIPTOR_HEAP_DESC", type=c_uint32, count=c_uint32, flags=c_uint32, node_mask=c_uint32
)
ResourceBarrier = _struct(  # its union, as a transition, which is the largest
    "D3D12_RESOURCE_BARRIER",
    type=c_uint32,
    flags=c_uint32,
    resource=c_void_p,
    subresource=c_uint32,
    before=c_uint32,
    after=c_uint32,
)

TypedDesc = _struct("DML_DESC", type=c_uint32, desc=c_void_p)
"""The layout of the descriptions of an operator, a tensor, a binding, a node and an edge."""
CountedArray = _struct("DML_ARRAY", count=c_uint32, items=c_void_p)
"""The layout of DML_BUFFER_ARRAY_BINDING and DML_FEATURE_QUERY_FEATURE_LEVELS."""
BufferTensorDesc = _struct(
    "DML_BUFFER_TENSOR_DESC",
    data_type=c_uint32,
    flags=c_uint32,
    rank=c_uint32,
    sizes=c_void_p,
    strides=c_void_p,
    total_size=c_uint64,
    base_alignment=c_uint32,
)
BufferBinding = _struct("DML_BUFFER_BINDING", buffer=c_void_p, offset=c_uint64, size=c_uint64)
BindingProperties = _struct(
    "DML_BINDING_PROPERTIES",
    descriptor_count=c_uint32,
    temporary_size=c_uint64,
    persistent_size=c_uint64,
)
BindingTableDesc = _struct(
    "DML_BINDING_TABLE_DESC",
    dispatchable=c_void_p,
    cpu_handle=c_uint64,
    gpu_handle=c_uint64,
    descriptor_count=c_uint32,
)
OperatorNode = _struct("DML_OPERATOR_GRAPH_NODE_DESC", operator=c_void_p, label=c_void_p)
InputEdge = _struct(
    "DML_INPUT_GRAPH_EDGE_DESC", input=c_uint32, node=c_uint32, port=c_uint32, label=c_void_p
)
OutputEdge = _struct(
    "DML_OUTPUT_GRAPH_EDGE_DESC", node=c_uint32, port=c_uint32, output=c_uint32, label=c_void_p
)
IntermediateEdge = _struct(
    "DML_INTERMEDIATE_GRAPH_EDGE_DESC",
    from_node=c_uint32,
    from_port=c_uint32,
    to_node=c_uint32,
    to_port=c_uint32,
    label=c_void_p,
)
GraphDesc = _struct(
    "DML_GRAPH_DESC",
    input_count=c_uint32,
    output_count=c_uint32,
    node_count=c_uint32,
    nodes=c_void_p,
    input_edge_count=c_uint32,
    input_edges=c_void_p,
    output_edge_count=c_uint32,
    output_edges=c_void_p,
    intermediate_edge_count=c_uint32,
    intermediate_edges=c_void_p,
)
