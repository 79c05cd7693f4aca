"""From a float model to a QDQ model for one provider. docs/quantize.md is the manual."""

from ort_core.quantize.pipeline import Report, quantize

__all__ = ["Report", "quantize"]
