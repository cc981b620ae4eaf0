"""`fit_hmm` on published data sets, beside the published fits.

python benchmarks/real_data.py --data FOLDER
"""

import argparse
import time
from pathlib import Path

import polars as pl

import latens as lt

# File, columns, sequences, and the published number of states and log-likelihood.
CASES = [
    ("earthquakes/earthquakes.csv", ["count"], None, 3, -328.53),
    ("speed/speed.csv", ["rt"], None, 2, -88.73),
    ("speed/speed.csv", ["rt", "corr"], "block", 2, -296.12),
    ("geyser/geyser.csv", ["waiting", "duration"], None, None, None),
    ("nile/nile.csv", ["volume"], None, None, None),
    ("hamilton_gnp/hamilton_gnp.csv", ["growth"], None, None, None),
    ("household_power/ukdale_house2_2013-06.csv", ["aggregate"], None, None, None),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data
    print("| data | states and emission chosen | seconds | at the published size | published |")
    print("|---|---|---|---|---|")
    for file, columns, by, n_states, published in CASES:
        frame = pl.read_csv(folder / file, infer_schema_length=None)
        data = lt.Sequences.from_frame(frame, by, columns=columns)
        lt.fit_hmm(frame.select(columns).head(50))
        started = time.perf_counter()
        best = min(lt.fit_hmm(data).comparison, key=lambda candidate: candidate.bic)
        cells = [
            f"{best.n_states}, {best.emission}",
            f"{time.perf_counter() - started:.2f}",
            "",
            "",
        ]
        if n_states:
            cells[2:] = (
                f"{lt.fit_hmm(data, n_states).log_likelihood:.2f}",
                f"{published} ({n_states})",
            )
        print(f"| {Path(file).parent}: {', '.join(columns)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
