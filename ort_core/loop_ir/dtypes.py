"""Short names for element types."""

import numpy as np

BOOL, U8, I8, U16, U32, I32, I64, F16, F32, F64 = map(
    np.dtype, ["?", "u1", "i1", "u2", "u4", "i4", "i8", "f2", "f4", "f8"]
)
