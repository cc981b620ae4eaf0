"""`latens fit` on a small file of counts, cold and warm, against a pandas and hmmlearn script.

python benchmarks/startup.py [--data FOLDER]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import latens as lt

SCRIPT = """
import sys, pandas
from hmmlearn.hmm import PoissonHMM
counts = pandas.read_csv(sys.argv[1])[["count"]].to_numpy()
print(PoissonHMM(3, n_iter=100, random_state=0).fit(counts).score(counts))
"""


def seconds(command, environment):
    started = time.perf_counter()
    subprocess.run([sys.executable, *command], env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds earthquakes/; without it, simulate them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.data:
            file = options.data / "earthquakes/earthquakes.csv"
        else:
            file = Path(folder, "counts.csv")
            model = lt.HMM(
                [1, 0], [[0.9, 0.1], [0.1, 0.9]], lt.Poisson([15, 26]), columns=["count"]
            )
            model.sample(107, rng=0).to_frame().drop("state").write_csv(file)
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        peer, ours = ["-c", SCRIPT, file], ["-m", "latens", "fit", file, "--out", folder]
        seconds(peer, environment)
        cold = seconds(ours, environment)
        pairs = [(seconds(peer, environment), seconds(ours, environment)) for _ in range(7)]
    theirs, warm = map(statistics.median, zip(*pairs, strict=True))
    print(f"pandas and hmmlearn {theirs:.2f} s")
    print(f"latens fit, warm {warm:.2f} s ({warm / theirs:.2f}x as long)")
    print(f"latens fit, first run {cold:.1f} s ({cold / theirs:.1f}x as long)")


if __name__ == "__main__":
    main()
