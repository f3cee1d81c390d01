"""Print every speed ratio, each from both sides timed in this run, on one core unless it says so.

python scripts/benchmark.py                 # every section
python scripts/benchmark.py adam jax        # some of them
python scripts/benchmark.py --device cuda   # a GPU's checks, then its targets
"""

import argparse
import importlib
import os
import platform
import sys
import tempfile
import traceback

SECTIONS = {
    "adam": "benchmark_field:adam",
    "field": "benchmark_field:field",
    "grid": "benchmark_field:grid",
    "sizes": "benchmark_field:sizes",
    "unrecorded": "benchmark_field:unrecorded",
    "jax": "benchmark_jax:against_jax",
    "networks": "benchmark_training:networks",
    "stock": "benchmark_training:stock",
    "train": "benchmark_training:train",
    "tiny": "benchmark_commands:tiny",
    "newcomer": "benchmark_commands:newcomer",
    "audit": "benchmark_commands:audit",
    "workers": "benchmark_commands:workers",
    "cma": "benchmark_cma:main",
    "ranking": "benchmark_ranking:main",
    "scheduler": "benchmark_scheduler:main",
}
ON_A_GPU = {
    "trial": "benchmark_gpu:trial",
    "tests": "benchmark_gpu:tests",
    "functions": "benchmark_gpu:functions",
    "words": "benchmark_gpu:words",
    "paper": "benchmark_commands:paper",
    "field": "benchmark_field:field",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS | ON_A_GPU))
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--optimizers", type=lambda text: text.split(","), help="instead of the article's field")
    add("--large-seeds", type=int, default=100, help="seeds timed at 100k, then scaled to 100")
    add("--audit-every", type=int, default=1, help="time the audits of every n-th optimizer")
    add("--empty-cache", action="store_true", help="compile afresh, and report what that costs")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS | ON_A_GPU):
        parser.error(f"unknown section {unknown.pop()!r}")
    os.environ["OMP_NUM_THREADS"] = "1"
    failed = []
    with tempfile.TemporaryDirectory() as cache:
        if args.empty_cache:
            os.environ["OPTIMIZERBENCH_CACHE"] = cache
        import torch

        print(f"{platform.platform()}, torch {torch.__version__}, {args.device}")
        for name in args.sections or (SECTIONS if args.device == "cpu" else ON_A_GPU):
            print(f"\n== {name}", flush=True)
            module, function = (SECTIONS | ON_A_GPU)[name].split(":")
            section = getattr(importlib.import_module(module), function)
            sys.argv[1:] = []
            try:
                section(*[] if function == "main" else [args])
            except Exception:  # The later sections still run, which matters on a borrowed GPU.
                traceback.print_exc()
                failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
