"""The example server, whose model is swapped under load."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import onnx2so
from models.bench.serving import ExampleServer, connect
from tests.cuda.support import model_with

TABLE = np.random.default_rng(0).random((20_000, 16), "f")


def encoder(version):
    graph = "g (int64[batch, seq] input_ids) => (y) { y = Gather(table, input_ids) }"
    model = model_with(graph, table=TABLE * version)
    model.model_version = version
    return onnx2so.compile(model, f"{version}.so")


def test_no_request_is_lost_or_answered_by_a_stale_model():
    versions, done = {k: encoder(k) for k in (1, 2)}, threading.Event()
    Path("broken.so").write_text("no library")

    def client(seed):
        random, seen = np.random.default_rng(seed), set()
        with connect(server.port) as ask:
            while not done.is_set():
                tokens = random.integers(0, len(TABLE), random.integers(1, 50))
                version, reply = ask(tokens)
                assert_allclose(np.frombuffer(reply, "f"), TABLE[tokens].mean(0) * version, 1e-5)
                seen.add(version)
        return seen

    with closing(ExampleServer(Path.cwd(), versions[1])) as server, ThreadPoolExecutor() as pool:
        clients, sizes = pool.map(client, range(4)), []
        try:
            with connect(server.port) as ask:
                for version in [2, 1] * 50:
                    assert server.swap(versions[version]) == f"version {version}"
                    assert ask(np.array([0]))[0] == version
                    sizes.append(server.resident_bytes())
                assert server.swap(Path("broken.so")).startswith("not loaded")
                assert b"out of range" in ask(np.array([10**6]))[1]
        finally:
            done.set()
        assert set.union(*clients) == {1, 2}
    assert min(sizes[-10:]) < max(sizes[:10]) + 2 * TABLE.nbytes
