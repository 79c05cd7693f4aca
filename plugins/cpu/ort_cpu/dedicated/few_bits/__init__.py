"""Products with block-quantized weights, beyond those of `kernels/blocks.py`."""
