"""Runs every portable kernel candidate under oclgrind: `python -m tests.simulation [PART OF A NAME ...]`.

It fails on any report (an access out of bounds, a data race, a divergent barrier), on candidates that
disagree, on a kernel that no sample reaches, and if a fault that is planted on purpose goes unreported.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

from ocl4dnn.batch.pipeline import usable_cores
from tests.simulation.coverage import gaps
from tests.simulation.samples import PLANTED, SAMPLES
from tests.simulation.trial import try_sample

OCLGRIND = ["oclgrind", "--data-races", "--num-threads", "1"]
_LONGEST_REPORT = 3000


def main(words):
    chosen = {name: sample for name, sample in SAMPLES.items() if not words or any(word in name for word in words)}
    faults, launched = [] if chosen else ["no sample has such a name"], set()
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        trials, planted = pool.map(try_sample, chosen.values()), pool.map(try_sample, PLANTED.values())
        for name, trial in zip(chosen, trials, strict=True):
            print(f"{'FAILED' if trial.report else 'clean':6} {trial.seconds:5.1f} s  {name}", flush=True)
            faults += [f"{name}:\n{trial.report[:_LONGEST_REPORT]}"] if trial.report else []
            launched |= trial.launched
        missed = [fault for fault, trial in zip(PLANTED, planted, strict=True) if fault not in trial.report]
    faults += [f"the planted fault was not reported: {fault}" for fault in missed]
    faults += [] if words else gaps(launched)
    candidates, kernels = {item[:2] for item in launched}, {item[2:] for item in launched}
    print(*faults, f"{len(candidates)} candidates, {len(kernels)} kernels, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


def in_simulator():
    if not shutil.which("oclgrind"):
        return "this needs oclgrind (apt install oclgrind)"
    with tempfile.TemporaryDirectory() as cache:  # a report shows source lines only for a program that was just built
        command = [*OCLGRIND, sys.executable, "-m", "tests.simulation", *sys.argv[1:]]
        return subprocess.run(command, env={**os.environ, "OCL4DNN_CACHE": cache}).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if "OCLGRIND_DATA_RACES" in os.environ else in_simulator())
