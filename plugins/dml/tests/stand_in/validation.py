"""What CreateOperator takes at each feature level, as Microsoft's docs list it."""

import numpy as np

_FIRST_CODES = {157: 0x5100, 164: 0x6100, 165: 0x6200, 171: 0x6300, 175: 0x6400}
_ARITHMETIC = [f"ELEMENT_WISE_{name}" for name in ("ADD", "SUBTRACT", "MULTIPLY", "DIVIDE")]
_RECTIFIERS = "ACTIVATION_RELU", "ACTIVATION_PARAMETERIZED_RELU"
_DIVISIONS = "ELEMENT_WISE_DIVIDE", "ELEMENT_WISE_MODULUS_FLOOR", "ELEMENT_WISE_MODULUS_TRUNCATE"
_REQUANTIZING = "ELEMENT_WISE_QUANTIZE_LINEAR", "ELEMENT_WISE_DEQUANTIZE_LINEAR"


def least_level(desc):
    """It asserts what no level would take."""
    tensors = [tensor for tensor in desc.inputs + desc.outputs if tensor]
    name, fields, dtype = desc.name, desc.fields, tensors[0].dtype
    if name != "MULTIHEAD_ATTENTION":
        assert len({len(tensor.sizes) for tensor in tensors}) == 1, desc
    if name.startswith("ELEMENT_WISE") and "LINEAR_ADD" not in name:
        assert len({tensor.sizes for tensor in tensors}) == 1, desc
    assert not any(t.is_owned or 0 in (t.strides or ()) for t in desc.outputs if t), desc
    assert name == "DEQUANTIZE" or all(tensor.bits > 4 for tensor in tensors), desc
    fused = fields.get("FusedActivation")
    if fuses_clip := fused and fused.name == "ELEMENT_WISE_CLIP":
        assert name in ("CONVOLUTION", "GEMM")
    is_requantizing = name in _REQUANTIZING
    needs = [
        *((desc.code >= first, level) for first, level in _FIRST_CODES.items()),
        (name in _ARITHMETIC and dtype.itemsize == 1, 0x5100),
        (name in _RECTIFIERS and dtype.kind != "f", 0x5100),
        (fused and fused.name == "ACTIVATION_GELU", 0x5100),
        (name == "MEAN_VARIANCE_NORMALIZATION1" and desc.inputs.count(None) == 1, 0x5200),
        (fuses_clip, 0x6000),
        (name in _DIVISIONS and dtype == np.int64, 0x6000),
        (is_requantizing and fields["ScaleTensor"].dtype == np.float16, 0x6000),
        (is_requantizing and not fields["ZeroPointTensor"], 0x6200),
    ]
    return max((level for holds, level in needs if holds), default=0x5000)
