"""Train on DATA with each recipe and evaluate the models, in invocations that each fit a timeout.

An interrupted run resumes from its last finished epoch: repeat the command until it prints the scores.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from measure import measure_resight, print_metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--recipes", nargs="+", default=["paper", "best"])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for every recipe")
    parser.add_argument("--timeout", type=float, default=570, help="seconds of training in one invocation")
    options = parser.parse_args()
    model_directories = {recipe: options.output_directory / recipe for recipe in options.recipes}
    for recipe, model_directory in model_directories.items():
        if not model_directory.exists():
            arguments = ["learn", options.data, "--recipe", recipe, "--out", model_directory]
            arguments += [f"--set={setting}" for setting in options.set]
            try:
                subprocess.run([sys.executable, "-m", "resight", *arguments], timeout=options.timeout, check=True)
            except subprocess.TimeoutExpired:
                print(f"{recipe} is not finished", file=sys.stderr)
            sys.exit("Run the same command again.")
    for recipe, model_directory in model_directories.items():
        for flags in ("", "--camera-only", "--time", "--time --rerank"):
            metrics = measure_resight("evaluate", options.data, "--model", model_directory, *flags.split())
            print_metrics(f"{recipe} {flags}", metrics)


if __name__ == "__main__":
    main()
