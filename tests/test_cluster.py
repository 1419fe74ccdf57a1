"""On a real cluster of two processes, on loopback."""

import contextlib
import json
import logging
import os
import signal
from concurrent.futures import CancelledError

import dask.array
import numpy as np
import pytest
from distributed import Client, Future, LocalCluster
from pytest import approx
from scipy.ndimage import zoom

import monge
from monge.parallel import lockstep
from tests.command import run

GRID = monge.Grid((26, 26))
OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "silence_logs": logging.CRITICAL,
    "threads_per_worker": 1,
}


@pytest.fixture(scope="module")
def clusters():
    with contextlib.ExitStack() as stack:
        yield stack, []


@pytest.fixture
def client(clusters):
    """One cluster serves the tests while it is whole. Dask sometimes fails to replace a worker that was killed."""
    stack, clients = clusters
    if clients:
        with contextlib.suppress(TimeoutError):
            clients[-1].wait_for_workers(2, timeout=8)
            return clients[-1]
        stack.close()
    cluster = stack.enter_context(LocalCluster(n_workers=2, **OPTIONS))
    clients.append(stack.enter_context(Client(cluster)))
    return clients[-1]


def blobs(count):
    random, cells = np.random.default_rng(0), np.indices((26, 26)).T
    centres, widths = random.uniform(7, 18, (count, 2)), random.uniform(8, 20, count)
    return np.array([np.exp(-np.square(cells - c).sum(-1) / w) for c, w in zip(centres, widths, strict=True)])


def killing(client, at, victims=1):
    """A progress callback, and the list of the processes that it has killed."""
    killed, workers = [], list(client.run(os.getpid).values())[:victims]

    def progress(state):
        while state.n_iter >= at and workers:
            killed.append(workers.pop())
            os.kill(killed[-1], signal.SIGKILL)

    return progress, killed


@pytest.mark.parametrize("victims", [0, 1, 2])
def test_pairwise_survives_dead_workers(client, victims):
    images, (progress, killed) = blobs(30)[:, ::2, ::2], killing(client, 2, victims)
    found = monge.pairwise(monge.Grid((13, 13)), images, client=client, progress=progress)
    assert len(killed) == victims
    assert np.array_equal(found, monge.pairwise(monge.Grid((13, 13)), images))


@pytest.mark.parametrize("options", [{}, {"debias": False}, {"rho": 40.0}, {"rho": (np.inf, 9.0)}], ids=str)
def test_a_sharded_barycenter_is_the_in_process_one(client, options):
    images, weights = blobs(7), [1, 2, 0, 3, 1, 1, 2]
    expected, found = (monge.barycenter(GRID, images, weights, client=c, **options) for c in (None, client))
    assert np.abs(found.masses - expected.masses).sum() < 1e-3 * expected.masses.sum()
    assert (found.value, found.total) == approx((expected.value, expected.total), rel=1e-5)
    assert found.n_iter < 1.3 * expected.n_iter


def test_three_workers_change_no_bit_of_a_barycenter_of_volumes():
    grid, volumes = (
        monge.Grid((16, 17, 18)),
        zoom(np.random.default_rng(0).random((4, 4, 4, 4)), (1, 4, 4.25, 4.5), order=1),
    )
    with LocalCluster(n_workers=3, **OPTIONS) as cluster, Client(cluster, set_as_default=False) as three:
        found = monge.barycenter(grid, volumes, client=three)
    assert np.array_equal(found.masses, monge.barycenter(grid, volumes).masses)


@pytest.mark.parametrize("side", [26, 90])
def test_sharding_changes_no_bit_of_a_barycenter_of_images(client, side):
    grid, images = monge.Grid((side, side)), zoom(blobs(5) > 0.3, (1, side / 26, side / 26), float, order=1)
    expected, found = (monge.barycenter(grid, images, client=c) for c in (None, client))
    assert np.array_equal(found.masses, expected.masses)


@pytest.mark.parametrize("call", [monge.pairwise, lambda *args, **options: monge.barycenter(*args, **options).masses])
def test_a_result_that_is_lost_before_it_is_fetched_is_made_again(client, monkeypatch, call):
    fetch, losses = Future.result, [CancelledError()]

    def result(future):
        if losses:
            raise losses.pop()
        return fetch(future)

    monkeypatch.setattr(Future, "result", result)
    assert call(GRID, blobs(3), client=client) == approx(call(GRID, blobs(3)))
    assert not losses


def test_a_barycenter_survives_a_dead_worker(client):
    images, (progress, killed) = blobs(6), killing(client, 10)
    found = monge.barycenter(GRID, images, debias=False, client=client, progress=progress)
    assert killed
    assert found.masses == approx(monge.barycenter(GRID, images, debias=False).masses, abs=1e-8)


def test_the_traffic_of_an_iteration_does_not_grow_with_the_inputs(client, monkeypatch):
    sizes, loads, totals = [], lockstep.pickle.loads, []
    spy = type(
        "Spy", (), {"loads": lambda data: sizes.append(len(data)) or loads(data), "dumps": lockstep.pickle.dumps}
    )
    monkeypatch.setattr(lockstep, "pickle", spy)
    for count in 4, 200:
        monge.barycenter(GRID, blobs(count), debias=False, tol=0, max_iter=8, client=client)
        totals.append(sum(sizes) - sum(totals))
    assert 0 < totals[1] < 1.05 * totals[0]


def test_inputs_on_their_own_supports_with_forbidden_pairs(client, random):
    costs = [random.random((9, m)) * (s + 1) ** 3 for s, m in enumerate((4, 6, 5))]
    costs[2][3] = np.inf
    expected, found = (monge.barycenter(costs, None, eps=0.1, tol=1e-8, client=c).masses for c in (None, client))
    assert (found, found[3]) == (approx(expected, abs=1e-7), 0)


def test_a_dask_array_stays_on_the_workers(client):
    images = blobs(6)
    found = monge.barycenter(GRID, dask.array.from_array(images, (2, 26, 26)).persist(), debias=False, client=client)
    assert found.masses == approx(monge.barycenter(GRID, images, debias=False).masses, abs=1e-8)
    images[4, 0, 1] = -1
    with pytest.raises(ValueError, match=r"measures\[3:6\]\[1, 1\] is -1"):
        monge.barycenter(GRID, dask.array.from_array(images, (2, 26, 26)), client=client)


def test_the_commands_take_a_scheduler(client, tmp_path):
    np.save(stack := tmp_path / "blobs.npy", blobs(4)[:, ::2, ::2])
    for command in "pairwise", "barycenter":
        for name, options in ("here.npy", []), ("there.npy", ["--scheduler", client.scheduler.address]):
            done = run(command, stack, "--arrays", "stack", "--json", "-o", tmp_path / name, *options)
            assert json.loads(done.stdout)["output"].endswith(name)
        assert np.load(tmp_path / "there.npy") == approx(np.load(tmp_path / "here.npy"), abs=1e-3)
