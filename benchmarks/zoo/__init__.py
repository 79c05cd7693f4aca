"""Real models with seeded inputs. They are kept in $ZOO_DIR, by default ~/.cache/onnx-zoo."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from benchmarks.zoo.records import MODEL_FILE, Feeds, Size
from benchmarks.zoo.workloads import TOLERANCES, VARIED, WORKLOADS

__all__ = ["VARIED", "WORKLOADS", "Feeds", "Size", "feeds", "fetch", "model_path", "tolerance"]


def model_path(name: str) -> Path:
    """Where the workload's model is, or will be once fetched."""
    return WORKLOADS[name].model.folder / MODEL_FILE


def fetch(name: str) -> Path:
    """Put the workload's model into the cache, unless it is there, and return its path."""
    return WORKLOADS[name].model.fetch() / MODEL_FILE


def feeds(name: str, size: Size = "small", seed: int = 0) -> Feeds:
    """Inputs for a fetched workload, the same for the same arguments."""
    workload, rng = WORKLOADS[name], np.random.default_rng(seed)
    if size == "varied":
        dims = tuple(int(rng.choice(choices)) for choices in VARIED[name])
    else:
        dims = workload.small if size == "small" else workload.large
    return workload.make_feeds(workload.model.folder, rng, *dims)


def tolerance(name: str) -> float:
    """How far an output may lie from onnxruntime's, as a share of the output's norm."""
    return TOLERANCES.get(name, 1e-4)
