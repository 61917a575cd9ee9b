"""Embeds batches of many shapes on a Dask cluster: `python dask_inference.py [SCHEDULER]`.

The model is compiled once. Each machine needs anyshape and `dask[distributed]`.
"""

import sys
from pathlib import Path

import anyshape
import dask
import numpy as np
from dask.distributed import Client, LocalCluster

MODEL = Path(__file__).parent / "encoder"
BATCHES_PER_TASK = 4


def embed(encoder, batches):
    return np.concatenate([vectors for _, vectors in encoder.map((x,) for x in batches)])


def submit(client, encoder, batches):
    """A future for each few batches. The executable is a graph node, so it outlives any worker."""
    shared = dask.delayed(encoder, name="encoder")
    parts = [batches[n : n + BATCHES_PER_TASK] for n in range(0, len(batches), BATCHES_PER_TASK)]
    return client.compute([dask.delayed(embed)(shared, part) for part in parts])


def random_batches(count):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 50, rng.integers(1, 60, 2)) for _ in range(count)]


def local_cluster():
    return LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


if __name__ == "__main__":
    # Dask spreads the batches over the cores, so each call takes one.
    encoder = anyshape.compile(anyshape.load(MODEL), threads=1, ragged=True)
    with Client(sys.argv[1] if sys.argv[1:] else local_cluster()) as client:
        vectors = np.concatenate(client.gather(submit(client, encoder, random_batches(200))))
    print(f"{len(vectors)} vectors of {vectors.shape[1]} numbers")
