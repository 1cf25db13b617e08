"""Several processes, each loading only its own rows, all get the fit of the whole.

python examples/multi_host.py             # two processes, on this machine's loopback
python examples/multi_host.py --cluster   # once on each host, from Slurm or mpirun
"""

import argparse
import json
import socket
import subprocess
import sys
import time

import jax
import numpy as np

import jaxlin as jl
from jaxlin import losses, penalties

LOOPBACK = "127.0.0.1"
TIME_LIMIT = 300  # seconds


def load(part: int) -> tuple[np.ndarray, np.ndarray]:
    """Stands in for reading one file of the data set. The files differ in length."""
    rng = np.random.default_rng(part)
    X = rng.normal(loc=part, size=(1001 + 250 * part, 4))
    score = X @ [1.0, -2.0, 0.0, 0.5] - rng.logistic(size=len(X))
    return X, (score > 0).astype(int)


def fit() -> None:
    """The same calls, in the same order, run in every process."""
    jax.config.update("jax_enable_x64", True)
    rows = jl.shard_rows(*load(jax.process_index()), local=True)

    solution = jl.solve(
        **rows._asdict(), loss=losses.Logistic(), penalty=penalties.L2(0.01)
    )
    model = jl.LogisticRegression(C=0.1).fit(*rows)

    report = {
        "process": jax.process_index(),
        "solve": np.asarray(solution.coef).tolist(),
        "estimator": model.coef_[0].tolist(),
        "accuracy": model.score(*rows),
    }
    print(json.dumps(report) + "\n", end="", flush=True)


def join_on_loopback(process: int, port: int) -> None:
    """Join the other local process without listening on any network interface."""
    # JAX has no public setting for the address that CPU collectives listen on.
    from jax._src import distributed, xla_bridge
    from jax.extend.backend import register_backend_factory
    from jaxlib._jax import make_gloo_tcp_collectives

    def cpu_client():
        client = distributed.global_state.client
        return xla_bridge.make_cpu_client(make_gloo_tcp_collectives(client, LOOPBACK))

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    register_backend_factory("cpu", cpu_client, fail_quietly=False)
    jax.distributed.initialize(
        coordinator_address=f"{LOOPBACK}:{port}",
        coordinator_bind_address=f"{LOOPBACK}:{port}",
        num_processes=2,
        process_id=process,
        cluster_detection_method="deactivate",
        initialization_timeout=TIME_LIMIT,
    )


def launch() -> None:
    """Start two copies of this script, and end both if either fails or hangs."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    command = [sys.executable, __file__, "--port", str(port), "--process"]
    workers = [subprocess.Popen([*command, str(i)]) for i in range(2)]
    deadline = time.monotonic() + TIME_LIMIT
    try:
        while (codes := [worker.poll() for worker in workers]) != [0, 0]:
            if any(codes) or time.monotonic() > deadline:
                sys.exit(f"A process failed or ran out of time. Exit codes: {codes}")
            time.sleep(0.1)
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cluster", action="store_true")
    parser.add_argument("--process", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.cluster:
        jax.distributed.initialize()  # reads the scheduler's environment
        fit()
    elif arguments.process is None:
        launch()
    else:
        join_on_loopback(arguments.process, arguments.port)
        fit()
