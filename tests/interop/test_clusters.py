"""Views through a real Dask cluster and Ray's object store, both on loopback."""

import dask.array
import numpy as np
import pytest
from distributed import Client, LocalCluster
from support import run

import strideview as sv

ARRAY = np.arange(60_000, dtype="f4").reshape(200, 300)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("memory", ["heap", "shared"])
def test_dask_arrays_of_views_compute_on_a_cluster(client, memory):
    view = sv.view(ARRAY).copy(memory=memory).T[::-1]
    for options in ({}, {"chunks": (64, 50)}):
        array = dask.array.from_array(view, **options)
        np.testing.assert_array_equal((array + 1).compute(), ARRAY.T[::-1] + 1, strict=True)
        np.testing.assert_array_equal(array[3:].compute(), ARRAY.T[::-1][3:], strict=True)
        assert array.nbytes == ARRAY.nbytes and array.rechunk(70).reshape(-1).std().compute() > 0
        assert type(array.compute()) is np.ndarray


def test_views_scatter_and_come_back_as_results(client):
    result = client.submit(lambda view: view.T[1:], client.scatter(sv.view(ARRAY))).result()
    assert isinstance(result, sv.View) and (result.numpy() == ARRAY.T[1:]).all()


def test_rays_object_store_lends_views_read_only_with_no_copy():
    code = """
        import ray
        ray.init("local", num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1",
                 object_store_memory=100 << 20, log_to_driver=False)
        array = np.arange(1 << 20).reshape(1024, -1)
        stored = ray.put(sv.view(array))
        first, second = ray.get(stored), ray.get(stored)
        result = ray.get(ray.remote(lambda view: view[::-1, :9]).remote(stored))
        same = (result.numpy() == array[::-1, :9]).all()
        print(first.readonly, first.data_ptr == second.data_ptr, same)
        ray.shutdown()
    """
    env = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    assert run(code, timeout=240, **env).splitlines()[-1] == "True True True"
