"""A new process that times one engine from its import to its first result, and prints JSON."""

import json
import pickle
import sys
import time
from pathlib import Path

from benchmarks.engines import open_engine, peak_megabytes

if __name__ == "__main__":
    engine, model, feeds_file, threads = sys.argv[1:]
    feeds = pickle.loads(Path(feeds_file).read_bytes())
    start = time.perf_counter()
    open_engine(engine, Path(model), int(threads))(feeds)
    seconds = time.perf_counter() - start
    print(json.dumps([seconds, peak_megabytes(), "onnx" in sys.modules]))
