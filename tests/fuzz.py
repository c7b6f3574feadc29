"""The long differential run: python -m tests.fuzz FIRST_SEED COUNT

A seed draws a processor, a number of threads, and a call of an array function or a whole program.
"""

import argparse
import collections
import faulthandler
import hashlib
import os
import random
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import anyfold as af
from anyfold.api import kernels
from tests.calls.differential import check_recipe, prepare
from tests.calls.generator import draw_recipe
from tests.processors import X86_LEVELS, can_run, pretending
from tests.programs.differential import check_seed as check_program

PROGRAM_EVERY, BATCH = 19, 20


class Tally:
    def __init__(self):
        self.cases, self.kernels = collections.Counter(), collections.defaultdict(set)
        self.failed = []

    def add(self, other):
        self.cases += other.cases
        self.failed += other.failed
        for cpu, digests in other.kernels.items():
            self.kernels[cpu] |= digests

    def counting_kernels(self, cpu):
        """Kernels are distinct if their LLVM IR or their processor is."""
        emit = kernels.emit

        def counted(text, target):
            self.kernels[cpu or "host"].add(hashlib.sha256(text.encode()).digest())
            return emit(text, target)

        return mock.patch.object(kernels, "emit", counted)

    def __str__(self):
        sizes = {cpu: len(each) for cpu, each in sorted(self.kernels.items())}
        cases = f"{self.cases.total()} cases {dict(self.cases)}"
        compiled = f"{sum(sizes.values())} distinct kernels {sizes}"
        return f"{cases} over {compiled}; failed seeds: {self.failed}"


def check_seed(seed, tally):
    source, threads = random.Random(f"machine {seed}"), af.get_num_threads()
    cpu = source.choice([None, None, "avx2", *X86_LEVELS])
    cpu = cpu if cpu and can_run(cpu) else None
    recipe = None if seed % PROGRAM_EVERY == 0 else draw_recipe(seed)
    if recipe:
        prepare(recipe)
    try:
        af.set_num_threads(source.choice([1, 1, 2, 3]))
        with pretending(cpu), tally.counting_kernels(cpu):
            if recipe is None:
                check_program(seed)
                tally.cases["programs"] += 1
                return
            for gave_values in check_recipe(recipe, seed):
                tally.cases["calls" if gave_values else "calls that must raise"] += 1
    except Exception as error:
        error.add_note(f"with code for {cpu or 'the host'}")
        raise
    finally:
        af.set_num_threads(threads)


def check_seeds(seeds):
    tally = Tally()
    for seed in seeds:
        try:
            check_seed(seed, tally)
        except Exception:
            tally.failed.append(seed)
            print(f"seed {seed}: {traceback.format_exc(-2)}", flush=True)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    args, tally = parser.parse_args(), Tally()
    seeds = range(args.first, args.first + args.count)
    batches = [seeds[k : k + BATCH] for k in range(0, len(seeds), BATCH)]
    os.environ["ANYFOLD_CACHE_DIR"] = "off"
    with ProcessPoolExecutor(args.jobs, initializer=faulthandler.enable) as workers:
        for batch, part in zip(batches, workers.map(check_seeds, batches), strict=True):
            tally.add(part)
            print(f"up to seed {batch[-1]}: {tally}", flush=True)
    return bool(tally.failed)


if __name__ == "__main__":
    sys.exit(main())
