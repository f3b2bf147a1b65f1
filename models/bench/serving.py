"""Load the example server with eight clients on loopback, while its model is swapped 100 times.

The peer answers the same messages with one onnxruntime session, which all its threads share. It
gets the better of one thread for each run and its default, and it swaps nothing.
"""

import argparse
import multiprocessing
import os
import shutil
import signal
import socket
import socketserver
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import onnx2so
from models.bench.table import cpu_name, milliseconds, print_header, print_row

ROOT = Path(__file__).parents[2]
CLIENTS, SWAPS = 8, 100
LENGTHS = (8, 12, 16, 16, 24, 32, 32, 48, 64, 128)


def framed(message: bytes) -> bytes:
    return struct.pack("I", len(message)) + message


def receive(stream: BufferedIOBase) -> bytes:
    """Empty once the other side has gone."""
    header = stream.read(4)
    return stream.read(struct.unpack("I", header)[0]) if header else b""


@contextmanager
def connect(port: int) -> Iterator[Callable[[NDArray[np.int64]], tuple[int, bytes]]]:
    """Gives a function from tokens to the version that answers and the rest of its reply."""
    with socket.create_connection(("127.0.0.1", port)) as link, link.makefile("rb") as stream:

        def ask(tokens: NDArray[np.int64]) -> tuple[int, bytes]:
            link.sendall(framed(tokens.tobytes()))
            reply = receive(stream)
            return struct.unpack("q", reply[:8])[0], reply[8:]

        yield ask


class ExampleServer:
    """Builds and starts it in `folder`, on a copy of `library`."""

    def __init__(self, folder: Path, library: Path) -> None:
        source, program = ROOT / "examples/server/server.cpp", folder / "server"
        flags = ["-std=c++20", "-O2", f"-I{ROOT}/runtime"]
        subprocess.run(["clang++-22", *flags, source, "-o", program], check=True)
        self._served = Path(shutil.copy(library, folder / "served.so"))
        self._process = subprocess.Popen([program, self._served, "0"], stdout=subprocess.PIPE)
        self._said()
        self.port = int(self._said().removeprefix("port "))

    def _said(self) -> str:
        assert self._process.stdout is not None
        return self._process.stdout.readline().decode().strip()

    def swap(self, library: Path) -> str:
        os.link(library, new := self._served.with_suffix(".new"))
        new.replace(self._served)
        self._process.send_signal(signal.SIGHUP)
        return self._said()

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def close(self) -> None:
        with self._process:
            self._process.kill()


def serve_with_onnxruntime(model: Path, threads: int, ports: "multiprocessing.Queue[int]") -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    names, first = [x.name for x in session.get_inputs()], [session.get_outputs()[0].name]

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            while request := receive(self.rfile):
                tokens = np.frombuffer(request, np.int64)[None]
                given = {"attention_mask": np.ones_like(tokens), "token_type_ids": tokens * 0}
                (rows,) = session.run(first, {name: given.get(name, tokens) for name in names})
                self.wfile.write(framed(bytes(8) + rows[0].mean(0).tobytes()))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        ports.put(server.server_address[1])
        server.serve_forever()


def under_load(port: int, meanwhile: Callable[[], object]) -> list[str]:
    """Requests per second, the median and 99th percentile of their times, and how many failed."""
    done = threading.Event()

    def client(seed: int) -> list[tuple[float, bool]]:
        random, seen = np.random.default_rng(seed), []
        with connect(port) as ask:
            while not done.is_set():
                tokens, start = random.integers(0, 999, random.choice(LENGTHS)), time.perf_counter()
                version, _ = ask(tokens)
                seen.append((time.perf_counter() - start, version < 0))
        return seen

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        results = pool.map(client, range(CLIENTS))
        try:
            meanwhile()
        finally:
            done.set()
        times, failures = zip(*(row for rows in results for row in rows), strict=True)
    rate = len(times) / (time.perf_counter() - start)
    return [f"{rate:.0f}", *map(milliseconds, np.percentile(times, [50, 99])), str(sum(failures))]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench serving", description=__doc__)
    parser.add_argument("model", type=Path, help="a text encoder")
    parser.add_argument("--seconds", type=float, default=10, help="for each row")
    args = parser.parse_args()
    print(f"{cpu_name()}, onnxruntime {onnxruntime.__version__}\n")
    print_header("Server", "Requests/s", "p50 (ms)", "p99 (ms)", "Failed")
    for threads in (0, 1):
        ports: multiprocessing.Queue[int] = multiprocessing.Queue()
        given = (args.model, threads, ports)
        peer = multiprocessing.Process(target=serve_with_onnxruntime, args=given)
        peer.start()
        name = f"onnxruntime, {'one thread' if threads else 'its default'}"
        print_row(name, *under_load(ports.get(), lambda: time.sleep(args.seconds)))
        peer.kill()
    with tempfile.TemporaryDirectory() as name:
        library = onnx2so.compile(args.model, Path(name, "0.so"), cpu="native")
        versions = [library, Path(shutil.copy(library, Path(name, "1.so")))]
        server, sizes = ExampleServer(Path(name), library), []

        def swap_again_and_again() -> None:
            for turn in range(SWAPS):
                server.swap(versions[turn % 2])
                time.sleep(2 * args.seconds / SWAPS)
                sizes.append(server.resident_bytes() / 1e6)

        print_row("onnx2so", *under_load(server.port, lambda: time.sleep(args.seconds)))
        print_row(f"onnx2so, {SWAPS} swaps", *under_load(server.port, swap_again_and_again))
        server.close()
    first, last = np.median(sizes[:10]), np.median(sizes[-10:])
    print(f"\nResident: {first:.0f} MB over the first ten swaps, {last:.0f} MB over the last ten.")


if __name__ == "__main__":
    main()
