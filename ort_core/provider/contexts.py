"""A ready-made context format, for a provider whose context is its partitions' graphs.

This imports onnx, so import it inside the context hooks.
"""

from ort_core.context.graph_format import load_graphs, save_graphs

__all__ = ["load_graphs", "save_graphs"]
