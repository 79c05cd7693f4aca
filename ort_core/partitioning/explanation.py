"""Where each node runs, and why not elsewhere."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

_SHOWN = 8


@dataclass(frozen=True)
class Placement:
    """`provider` is None for a node that was folded or removed as the model loaded.

    `refusals` has the reason of each provider that was asked first. `note` is the provider's own
    remark, such as the tier that runs the node.
    """

    name: str
    op_type: str
    provider: str | None = None
    partition: int | None = None
    refusals: Mapping[str, str] = field(default_factory=dict)
    note: str = ""
    domain: str = ""


@dataclass(frozen=True, repr=False)
class Explanation:
    """One placement for each node of the model. It prints as a short table.

    `skipped` has the reason for each provider that was named, but could not start.
    """

    nodes: tuple[Placement, ...]
    skipped: Mapping[str, str] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Placement]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, name: str) -> Placement:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Placement]:
        return {node.name: node for node in self.nodes}

    def counts(self) -> dict[str | None, int]:
        """How many nodes each provider took."""
        return dict(Counter(node.provider for node in self.nodes))

    def refusals(self) -> dict[tuple[str, str], list[Placement]]:
        """The refused nodes by provider and reason, the commonest first."""
        groups = defaultdict(list)
        for node in self.nodes:
            for refusal in node.refusals.items():
                groups[refusal].append(node)
        return dict(sorted(groups.items(), key=lambda group: -len(group[1])))

    def to_dict(self) -> dict[str, Any]:
        return {"nodes": [asdict(node) for node in self.nodes], "skipped": dict(self.skipped)}

    def __repr__(self) -> str:
        groups = defaultdict(list)
        for node in self.nodes:
            groups[node.provider or "(folded or removed)", node.note].append(node)
        rows = [("Provider", "Nodes", "Partitions", "Ops")]
        for (provider, note), nodes in sorted(groups.items(), key=lambda g: -len(g[1])):
            partitions = len({node.partition for node in nodes} - {None})
            label = f"{provider}, {note}" if note else provider
            rows.append((label, str(len(nodes)), str(partitions or ""), _ops(nodes)))
        refusals = [(p, str(len(n)), reason) for (p, reason), n in self.refusals().items()]
        if len(refusals) > _SHOWN:
            refusals[_SHOWN:] = [("...", "", f"{len(refusals) - _SHOWN} more in .refusals()")]
        refused = [("Refused by", "Nodes", "Reason"), *refusals]
        skipped = [("Skipped", "Reason"), *self.skipped.items()]
        others = [table for table in (refused, skipped) if table[1:]]
        return "\n\n".join(map(_table, [rows, *others]))


def _ops(nodes: Sequence[Placement]) -> str:
    counts = Counter(node.op_type for node in nodes).most_common()
    return ", ".join([f"{op} {count}" for op, count in counts[:4]] + ["..."] * (len(counts) > 4))


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
