import argparse
import random
import sys
import time

from .report import summarise
from .run import Failed, run


def positive(text):
    if int(text) < 1:
        raise ValueError
    return int(text)


def main():
    parser = argparse.ArgumentParser(prog="tests/chaos")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: any")
    parser.add_argument("--faults", type=positive, default=1000, help="default: 1000")
    parser.add_argument(
        "--backend", default="container", choices=["container", "gvisor", "microvm"]
    )
    parser.add_argument("--sanitize", action="store_true", help="use the ASan and UBSan build")
    options, began = parser.parse_args(), time.monotonic()

    def progress(history):
        counts = f"{len(history.faults)} faults, {len(history.operations)} operations"
        print(f"{time.monotonic() - began:5.0f} s: {counts}, no violation", flush=True)

    print(f"seed {options.seed}", flush=True)
    try:
        history = run(options.seed, options.faults, options.backend, options.sanitize, progress)
    except Failed as failure:
        sys.exit(str(failure))
    print(f"\n{summarise(history)}\n\nSeed {options.seed}: nothing was lost and nothing leaked.")


main()
