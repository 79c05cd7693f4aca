"""QNN's graph in `ort dump`."""

import subprocess
import sys

import numpy as np

from plugins.qnn.tests.sessions import as_qdq
from tests.models import one_op, random

SCRIPT = """
import sys
from ort_core.cli.main import main
main(["dump", sys.argv[1], "-p", "qnn", "--stage", "source", "--shape", "x0=4,32",
      "--option", "soc_model=60", "--config", "session.disable_cpu_ep_fallback=1"],
     standalone_mode=False)
print("loop IR:", [name for name in sys.modules if "loop_ir" in name])
"""


def test_it_is_printed_for_a_free_shape_with_no_part_of_the_loop_ir(tmp_path):
    source, feeds = one_op("MatMul", random(4, 32), random(32, 8), constant=[1], free=True)
    (file := tmp_path / "model.onnx").write_bytes(as_qdq(source, feeds, np.uint8))
    text = subprocess.check_output([sys.executable, "-c", SCRIPT, file], text=True)
    assert "input %0: float32[4, 32]" in text
    assert "uint8[4, 8] Quantization(scale=" in text
    assert "loop IR: []" in text
