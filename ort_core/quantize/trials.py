"""Choosing the widths of the nodes by trying drafts on the provider."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ort_core.context.publishing import publish
from ort_core.errors import Fail
from ort_core.graph.description import ModelDescription
from ort_core.quantize.coverage import FLOAT
from ort_core.quantize.data import Feed, spread
from ort_core.quantize.differences import output_error
from ort_core.quantize.encodings import Encodings, activation_types
from ort_core.quantize.fitting import Fit, fit
from ort_core.quantize.insertion import with_qdq
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.target import Target
from ort_core.quantize.widening import Widths, error_sources, fewest_widened, is_safely_within
from ort_core.quantize.writing import model_files
from ort_core.session.compilation import Compilation

_RANKING_FEEDS = 2


@dataclass(frozen=True)
class Draft:
    widths: Widths
    fit: Fit


@dataclass(frozen=True)
class Trials:
    """Weights are fitted to `feeds`. Drafts are written at `path`, and measured on `held_out`."""

    encodings: Encodings
    description: ModelDescription
    target: Target
    weight_bits: int
    feeds: Sequence[Feed]
    held_out: Sequence[Feed]
    path: Path
    progress: Callable[[str], None]

    def uniform(self, bits: int) -> Widths:
        return dict.fromkeys(self.encodings.units, bits)

    def fitted(self, widths: Widths, exact_activations: bool = False) -> Draft:
        given = self.weight_bits, self.feeds, self.progress, exact_activations
        return Draft(widths, fit(self.encodings, widths, *given))

    def compiled(self, draft: Draft) -> Compilation:
        graph = with_qdq(self.encodings, draft.widths, draft.fit.weights)
        publish(model_files(graph, self.description, self.path), may_overwrite=True)
        return self.target.compile(self.path)

    def errors(self, draft: Draft) -> list[float]:
        graph, interpreter = self.encodings.coverage.graph, Interpreter()
        program, errors = self.compiled(draft).program, []
        for feed in self.held_out:
            values = dict(zip(graph.inputs, feed.arrays(), strict=True))
            results = program(*values.values())
            interpreter.run(graph.nodes, values, graph.outputs)
            errors.append(output_error(results, [values.get(v, v.constant) for v in graph.outputs]))
        return errors

    def within(self, limit: float, bits: int) -> tuple[Draft, float]:
        """A draft that meets `limit` with few nodes wider than `bits`, and its error."""
        measured: dict[tuple[object, ...], list[float]] = {}

        def errors(draft: Draft) -> list[float]:
            if (key := (draft.fit, *draft.widths.values())) not in measured:
                count = sum(width > bits for width in draft.widths.values())
                self.progress(f"Measuring on {self.target.name}, with {count} nodes widened")
                measured[key] = self.errors(draft)
            return measured[key]

        def error(draft: Draft) -> float:
            return statistics.fmean(errors(draft))

        draft = self.fitted(self.uniform(bits))
        if is_safely_within(errors(draft), limit):
            return draft, error(draft)
        most = max(activation_types(self.target.rules))
        widest = self.fitted(self.uniform(most), exact_activations=True) if bits == 8 else draft
        feeds, widths = spread(self.feeds, _RANKING_FEEDS), widest.widths

        def suffices(widths: Widths) -> bool:
            return is_safely_within(errors(Draft(widths, widest.fit)), limit)

        if error(widest) > limit:
            floats = self.uniform(FLOAT if self.target.rules.has_floats else most)
            if (least := min(error(widest), error(Draft(floats, widest.fit)))) > limit:
                raise Fail(
                    f"an error of {limit:g} cannot be met on {self.target.name}: "
                    f"with every node widened, the least is {least:.3g}"
                )
            sources = error_sources(self.encodings, most, widest.fit.weights, feeds, self.progress)
            widths = fewest_widened(widths, floats, sources, suffices)
        if most > bits and suffices(widths):
            narrow = {node: FLOAT if width == FLOAT else bits for node, width in widths.items()}
            sources = error_sources(self.encodings, bits, {}, feeds, self.progress)
            widths = fewest_widened(narrow, widths, sources, suffices)
        drafts = [Draft(widths, widest.fit)]
        if widths != widest.widths:
            drafts.append(self.fitted(widths))
        return (best := min(drafts, key=error)), error(best)
