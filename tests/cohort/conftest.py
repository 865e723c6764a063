import contextlib

import pytest


@pytest.fixture
def local_cluster(tmp_path):
    """Starts real worker processes, which listen on loopback alone and restart when killed."""

    @contextlib.contextmanager
    def start(workers):
        import dask
        import distributed

        with (
            dask.config.set({"distributed.scheduler.allowed-failures": 0}),
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                local_directory=tmp_path / "dask",
            ) as cluster,
        ):
            yield cluster

    return start
