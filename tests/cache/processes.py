"""Runs in a new process, which shares nothing with the test but the cache's folder."""

import gc
import os
import pickle
import subprocess
import sys

from ort_core.cache.writer import finish_writes

SCRIPT = """
import pickle, sys, ort_core
from ort_core.cache import software
software._STARTED = 2**40  # the checkout may be edited while the tests run
source, providers, feeds, result = pickle.load(sys.stdin.buffer)
options = ort_core.SessionOptions(config_entries={"session.cache_model_bytes": "1"})
session = ort_core.InferenceSession(source, options, providers)
outputs = [session.run(None, feed) for feed in feeds]
with open(result, "wb") as stream:
    pickle.dump((outputs, "onnx" in sys.modules), stream)
"""


def in_new_process(source, providers, feeds, tmp_path):
    """The outputs for each of `feeds`, and whether it compiled anything, which takes onnx."""
    result = tmp_path / "result.pickle"
    job = pickle.dumps((source, providers, feeds, result))
    path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", SCRIPT], input=job, env=environment, check=True)
    return pickle.loads(result.read_bytes())


def wait_for_writes():
    finish_writes()


def overwrite(file, content):
    """An entry is read-only, and on Windows cannot be written while a dropped session maps it."""
    gc.collect()
    file.chmod(0o600)
    file.write_bytes(content)
