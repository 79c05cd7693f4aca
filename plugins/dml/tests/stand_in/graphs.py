"""Reading a DML_GRAPH_DESC, with the rules that its docs and onnxruntime's provider observe."""

from graphlib import TopologicalSorter

import numpy as np

from plugins.dml.tests.stand_in.execution import execute
from plugins.dml.tests.stand_in.published import read

ALLOW_HALF_PRECISION_COMPUTATION = 1


def _items(count, address, kind, layout):
    """The members of each struct, less its name."""
    descs = [read(address + 16 * index, "IP") for index in range(count)]
    assert all(found == kind for found, _ in descs)
    return [read(desc, layout + "P")[:-1] for _, desc in descs]


def _ports(nodes, side):
    pairs = ((n, enumerate(getattr(desc, side))) for n, desc in enumerate(nodes))
    return {(n, port): tensor for n, tensors in pairs for port, tensor in tensors if tensor}


class Graph:
    """`inputs` and `outputs` are tensor descriptions.

    `sources` has, for a node's input, a node's output or the index of the graph's input.
    """

    def __init__(self, address, flags, live):
        input_count, output_count, *arrays = read(address, "II" + "IP" * 4)
        self.flags = flags
        self.nodes = [live[operator].desc for (operator,) in _items(*arrays[:2], 1, "P")]
        entering, leaving = _items(*arrays[2:4], 1, "III"), _items(*arrays[4:6], 2, "III")
        inner = _items(*arrays[6:], 3, "IIII")
        reads, writes = _ports(self.nodes, "inputs"), _ports(self.nodes, "outputs")
        self.sources = {e[1:]: e[0] for e in entering} | {e[2:]: e[:2] for e in inner}
        assert len(self.sources) == len(entering) + len(inner), "an input has two edges"
        assert self.sources.keys() == reads.keys(), "an input has no edge, or no tensor"
        assert {e[:2] for e in inner + leaving} == writes.keys(), "an output has no edge"
        assert sorted(e[2] for e in leaving) == list(range(output_count)) and output_count
        self.results = [e[:2] for e in sorted(leaving, key=lambda edge: edge[2])]
        assert len(set(self.results)) == output_count, "one result is two outputs"
        for edge in inner:
            assert writes[edge[:2]].total_bytes == reads[edge[2:]].total_bytes
            assert not reads[edge[2:]].is_owned, "an owned tensor is no input of the graph"
        inputs = {edge[0]: reads[edge[1:]] for edge in entering}
        for index, *target in entering:
            first, other = inputs[index], reads[tuple(target)]
            assert (first.is_owned, first.total_bytes) == (other.is_owned, other.total_bytes)
        self.inputs = [inputs[index] for index in range(input_count)]
        self.outputs = [writes[result] for result in self.results]
        sorter = TopologicalSorter(dict.fromkeys(range(len(self.nodes)), ()))
        for edge in inner:
            sorter.add(edge[2], edge[0])
        sorter.prepare()  # it raises for a cycle

    def run(self, inputs, outputs):
        """The nodes are taken in their order, and a result is dropped after its last reader."""
        memory = dict(enumerate(inputs)) | dict(zip(self.results, outputs, strict=True))
        last_readers = {source: n for (n, _), source in sorted(self.sources.items())}
        for n, desc in enumerate(self.nodes):
            sources = [self.sources.get((n, port)) for port in range(len(desc.inputs))]
            written = [
                tensor and memory.setdefault((n, port), np.full(tensor.total_bytes, 0xEE, "u1"))
                for port, tensor in enumerate(desc.outputs)
            ]
            read_from = [None if source is None else memory[source] for source in sources]
            execute(desc, read_from, written, self.flags & ALLOW_HALF_PRECISION_COMPUTATION)
            for source in {s for s in sources if last_readers.get(s) == n}:
                del memory[source]
