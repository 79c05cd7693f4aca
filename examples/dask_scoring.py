"""Score a Parquet data set with an ONNX model, on a Dask cluster.

    pip install "dask[dataframe,distributed]"
    python dask_scoring.py model.onnx rows/ scores/ [--scheduler ADDRESS]

The model takes one matrix with a column for each feature. Each row is written again, with the
model's outputs as new columns.
"""

import argparse
import uuid
from contextlib import ExitStack

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster

import ort_core as ort


def score(rows, session, features):
    (matrix,) = session.get_inputs()
    outputs = session.run(None, {matrix.name: rows[features].to_numpy(matrix.value_type.dtype)})
    columns = {}
    for arg, output in zip(session.get_outputs(), outputs, strict=True):
        if isinstance(output, list):  # a map from class to probability for each row
            table = pd.DataFrame(output)
        else:
            table = pd.DataFrame(output.reshape(len(rows), np.prod(output.shape[1:], dtype=int)))
        for key, column in table.items():
            columns[arg.name if table.shape[1] == 1 else f"{arg.name}_{key}"] = column.to_numpy()
    return rows.assign(**columns)


def score_data_set(model, source, target, features=None):
    # Dask already runs a task on each core, so one thread serves each run.
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options)
    rows = dd.read_parquet(source)
    features = features or list(rows.select_dtypes("number").columns)
    example = score(rows.head(1, npartitions=-1), session, features)
    # As a delayed value the session reaches each worker once, and not with every partition.
    shared = dask.delayed(session, name=f"session-{uuid.uuid4().hex}")
    rows.map_partitions(score, shared, features, meta=example).to_parquet(target)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "model", "source", "target":
        parser.add_argument(name)
    parser.add_argument("--features", nargs="+", help="by default, every numeric column")
    parser.add_argument("--scheduler", help="a cluster's address; by default, start a local one")
    parser.add_argument("--workers", type=int, help="of the local cluster")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        cluster = arguments.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=arguments.workers, host="127.0.0.1", dashboard_address="127.0.0.1:0"
            )
        )
        stack.enter_context(Client(cluster))
        score_data_set(arguments.model, arguments.source, arguments.target, arguments.features)


if __name__ == "__main__":
    main()
