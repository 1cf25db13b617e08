"""Running many seeds, in this process or in several."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
from threadpoolctl import threadpool_limits

from tests.fuzz.trial import run


def _run_and_release(seed, **options):
    if seed % 100 == 0:
        jax.clear_caches()  # compiled programs would exhaust the memory mappings
    return run(seed, **options)


def _one_thread():
    threadpool_limits(1)


def run_all(seeds, jobs, work=_run_and_release, **options):
    work = partial(work, **options)
    if jobs == 1:
        yield from map(work, seeds)
        return
    context = multiprocessing.get_context("spawn")  # JAX does not survive a fork
    with ProcessPoolExecutor(jobs, context, _one_thread) as pool:
        yield from pool.map(work, seeds)
