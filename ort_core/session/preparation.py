"""A session's model, from the start-up cache or else compiled.

The compiler is imported only when it is needed: onnx takes longer to import than a warm start.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from ort_core.cache.keys import PREPARE
from ort_core.cache.start_up import StartUpCache
from ort_core.errors import Fail, InvalidArgument
from ort_core.execution.sequence import Program
from ort_core.graph.description import ModelDescription
from ort_core.graph.nodes import Graph, Value
from ort_core.loading.overrides import Overrides
from ort_core.partitioning.explanation import Explanation
from ort_core.plugins.records import Settings, is_on
from ort_core.plugins.started import StartedProvider
from ort_core.session.model_files import ModelFiles
from ort_core.session.releasing import release_graphs


@dataclass(frozen=True)
class PreparedModel:
    description: ModelDescription
    program: Program
    explanation: Explanation
    files: ModelFiles
    from_cache: bool = False


def prepare(
    source: Path | bytes,
    providers: Sequence[StartedProvider],
    settings: Settings,
    overrides: Overrides,
) -> PreparedModel:
    def compile_saved_graph(graph: Graph, inputs: Sequence[Value]) -> Program:
        from ort_core.partitioning.planner import Planner
        from ort_core.passes.simplify import simplify

        planner = Planner(providers, settings)
        return planner.plan(simplify(graph, inputs, planner.policy)).program()

    def programs_again() -> Sequence[Program]:
        if cache and (found := cache.find(compile_saved_graph)):
            programs: Sequence[Program] = found[0][-1]
            return programs
        model, side_files = files.contents()
        given = replace(overrides, files={**overrides.files, **side_files})
        again = compile_model(model, providers, settings, given)
        return [partition.program for partition in again.partitions]

    cache, is_preparing = None, is_on(settings.config, PREPARE)
    uses_contexts = any(
        is_on(settings.config, key) for key in ("ep.context_enable", "ep.share_ep_contexts")
    )
    if not (overrides.has_weights_in_memory or uses_contexts):
        cache = StartUpCache(source, providers, settings, overrides.sizes, overrides.folder)
        if found := cache.find(compile_saved_graph):
            (description, program, explanation, _), side_files = found
            files = ModelFiles(source, side_files)
            return PreparedModel(description, program, explanation, files, from_cache=True)
    elif is_preparing:
        raise InvalidArgument("no cache is prepared with weights in memory, or with ep.context_*")
    start = time.perf_counter()
    from ort_core.session.compilation import compile_model

    with cache.compiling() if cache else nullcontext():
        stores = cache.shapes.store_for if cache else None
        compiled = compile_model(source, providers, settings, overrides, stores)
    programs = [partition.program for partition in compiled.partitions]
    parts = compiled.description, compiled.program, compiled.explanation, programs
    if cache and not compiled.is_precompiled:
        cache.store(parts, compiled.partitions, compiled.files, time.perf_counter() - start)
    elif is_preparing:
        raise InvalidArgument("it holds a device's context, which starts quickly without a cache")
    files = ModelFiles(source, compiled.files)
    if not uses_contexts and release_graphs(compiled.partitions, programs_again):
        files.hold()
    program = _refuse_to_run if is_preparing else compiled.program
    return PreparedModel(compiled.description, program, compiled.explanation, files)


def _refuse_to_run(*_: Any) -> NoReturn:
    raise Fail(f"a session with {PREPARE} does not run, since its code may be for another CPU")
