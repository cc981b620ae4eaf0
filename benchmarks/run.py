"""Every benchmark in turn. Each can also be run alone, with options of its own.

python benchmarks/run.py [--data FOLDER]
"""

import argparse
import subprocess
import sys
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="folder of the published data sets")
    folder = parser.parse_args().data
    data = ["--data", folder] if folder else []
    commands = [
        ["speed.py"],
        ["families.py"],
        ["startup.py", *data],
        ["memory.py"],
        ["recovery.py", "--peer"],
    ]
    commands += [["intervals.py"], ["kalman.py"], ["manoeuvre.py"], ["tracking.py"]]
    commands += [["hdp.py", "synthetic"], ["hdp_speed.py"], ["factorial.py"]]
    commands += [["factorial_learning.py"], *[["hdp.py", "mocap", *data]] * bool(data)]
    commands += [[script, *data] for script in ("real_data.py", "published.py", "words.py") if data]
    commands += [[script, folder] for script in ("grid.py", "mrclam.py", "household.py") if folder]
    for script, *options in commands:
        print(f"\n## {script}\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(script), *options], check=True)


if __name__ == "__main__":
    main()
