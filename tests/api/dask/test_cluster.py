"""Worker processes, which know nothing of the formats and reducers that are defined here."""

import os
import signal

import dask
import dask.array as da
import distributed
import numpy as np
import pytest

import anyfold as af
from anyfold import datatype, ir

MEMORY_LIMIT = 400 << 20
X = np.arange(1200.0).reshape(30, 40) % 41 - 20


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        # Even without a dashboard, the scheduler serves HTTP, by default to every network.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=MEMORY_LIMIT,
        local_directory=tmp_path_factory.mktemp("workers"),
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def define_steps(step):
    datatype.register("cluster_steps", bits=8, replace=True)
    decode, encode = "llvm.Cast.float32.cluster_steps", "llvm.Cast.cluster_steps.float32"
    datatype.lowering(decode)(lambda code: code.astype("int8").astype("float32") * step)
    datatype.lowering(encode)(lambda value: (value / step).astype("int8").astype("uint8"))


def test_users_formats_and_reducers_reach_the_workers(client):
    cubes = af.Reducer(
        "cubes", identity=0, lift=lambda v: v.astype("float64") ** 3, combine=ir.build.add
    )
    for step in (4, 0.5):  # the workers must not keep to the first
        define_steps(step)
        q, values = af.cast(da.from_array(X, 10), "cluster_steps"), np.trunc(X / step) * step
        assert af.reduce(cubes, q).compute(scheduler=client) == (values**3).sum()
    assert af.max(q, axis=0).compute(scheduler=client).tolist() == X.max(0).tolist()


def test_a_file_larger_than_the_workers_memory(client, tmp_path):
    path, length, chunk = tmp_path / "sparse.bin", 5 * MEMORY_LIMIT // 8, 1 << 22
    with path.open("wb") as file:
        for index, value in ((5, -1), (length - 3, 7), (length - 1, 0.5)):
            file.seek(4 * index)
            file.write(np.float32(value).tobytes())
    assert path.stat().st_size > 2 * MEMORY_LIMIT

    def read(block_id):
        return np.fromfile(path, "float32", chunk, offset=4 * chunk * block_id[0])

    chunks = da.core.normalize_chunks(chunk, (length,))
    x = da.map_blocks(read, chunks=chunks, meta=np.empty(0, "float32"))
    workers = client.run(os.getpid)
    results = dask.compute(*af.reduce(("sum", "min", "argmax"), x), scheduler=client)
    assert results == (6.5, -1, length - 3)
    assert client.run(os.getpid) == workers  # none was restarted for want of memory


def test_a_worker_that_is_lost_midway(client, tmp_path):
    marker, own = tmp_path / "killed", os.getpid()

    def die_once(chunk, block_id):
        if block_id == (1, 2) and not marker.exists():
            assert os.getpid() != own
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    x = da.from_array(X, 10).map_blocks(die_once, meta=X[:0, :0])
    results = dask.compute(*af.reduce(("sum", "argmax"), x), scheduler=client)
    assert marker.exists()
    assert results == (X.sum(), X.argmax())
