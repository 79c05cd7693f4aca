"""From the generated tier's ops to steps: layouts, blocking, packed weights and the arena."""

from ort_cpu.lowering import attention, convolution, movement, products

__all__ = ["attention", "convolution", "movement", "products"]
