"""The Dask example, on a local cluster that loses a worker."""

import os
import runpy
import signal
from pathlib import Path

import anyshape
import numpy as np
import pytest
from harness import assert_close

distributed = pytest.importorskip("distributed")


def test_results_survive_the_death_of_a_worker():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "dask_inference.py")
    encoder = anyshape.compile(anyshape.load(example["MODEL"]), threads=1)
    batches = example["random_batches"](60)
    with example["local_cluster"]() as cluster, distributed.Client(cluster) as client:
        processes = client.run(os.getpid)
        assert all(
            x.startswith("tcp://127.0.0.1:") for x in [*processes, cluster.scheduler_address]
        )
        futures = example["submit"](client, encoder, batches)
        first = next(distributed.as_completed(futures))
        victim = client.who_has([first])[first.key][0]
        os.kill(processes[victim], signal.SIGKILL)
        found = client.gather(futures)
        assert victim not in client.who_has([first])[first.key]
    expected = np.concatenate([encoder(tokens)[1] for tokens in batches])
    assert_close(np.concatenate(found), expected, rtol=0, atol=0)
