"""A provider whose context is its own format, as a vendor's library would have."""

import json

import numpy as np

from ort_core.provider import Context, OpRegistry, Unsupported
from tests.packages import Plugin

KERNELS = {"Neg": np.negative, "Abs": np.abs}


class Chain:
    """Ops of one input, each of which reads the one before."""

    def __init__(self, op_types):
        self.op_types = op_types

    def __call__(self, x):
        for op_type in self.op_types:
            x = np.asarray(KERNELS[op_type](x))
        return (x,)


def compile_chain(partition):
    if (len(partition.graph.inputs), len(partition.graph.outputs)) != (1, 1):
        raise Unsupported("not a chain")
    return Chain([node.op_type for node in partition.graph.nodes])


def save(programs):
    content = json.dumps({name: program.op_types for name, program in programs.items()})
    return Context(content.encode(), {"ep_sdk_version": "7.1"})


def load(context):
    assert context.attributes["ep_sdk_version"] == "7.1"
    return {name: Chain(op_types) for name, op_types in json.loads(bytes(context.data)).items()}


ops = OpRegistry()
ops.builder(*KERNELS)(lambda node: None)
plugin = Plugin(
    ort_op_builders=lambda: ops,
    ort_compile=compile_chain,
    ort_save_context=save,
    ort_load_context=load,
)
