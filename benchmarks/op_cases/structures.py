"""Sequences, optionals and control flow."""

import numpy as np

from benchmarks.op_cases.forms import Op, case, values
from tests.models import graph, node

case("SplitToSequence SequenceConstruct", lambda s: Op(values(s.channels, s.side**2)))
SPLIT = "SplitToSequence"
case("ConcatFromSequence", lambda s: Op(values(s.channels, s.side**2), before=SPLIT, axis=0))
case("SequenceAt SequenceErase", lambda s: Op(s.image()[0], np.array(1), before=SPLIT))
case("SequenceInsert", lambda s: Op(s.image()[0], s.image()[0, :1], before=SPLIT))
case("SequenceLength", lambda s: Op(s.image()[0], before=SPLIT))
case("SequenceEmpty", lambda s: Op())
case("Optional", lambda s: Op(s.matrix()))
case("OptionalGetElement OptionalHasElement", lambda s: Op(s.matrix(), before="Optional"))


def branches(s):
    def branch(op_type):
        return graph([node(op_type, "x", op_type)], {}, {op_type: s.matrix()})

    bodies = {"then_branch": branch("Relu"), "else_branch": branch("Neg")}
    return Op(np.array(True), captured={"x": s.matrix()}, **bodies)


def step(state, **others):
    """A body that adds `term` to a state, and gives the sum and its tanh."""
    nodes = [node("Add", "state term", "sum"), node("Tanh", "sum", "row")]
    return nodes, {"state": state, **others}, {"sum": state, "row": state}


def loop(s):
    row, flag = values(s.n * 4), np.array(True)
    nodes, inputs, outputs = step(row)
    nodes.append(node("Identity", "on", "more"))
    inputs, outputs = {"trip": np.array(0), "on": flag, **inputs}, {"more": flag, **outputs}
    return Op(s.n // 4, True, row, body=graph(nodes, inputs, outputs, {"term": row}), outputs=2)


def scan(s):
    rows = values(s.n // 4, s.n * 4)
    return Op(rows[0], rows, body=graph(*step(rows[0], term=rows[0])), num_scan_inputs=1, outputs=2)


case("If", branches)
case("Loop", loop)
case("Scan", scan)
