"""Run benchmark suites, and with --write put their tables into docs/benchmarks.md."""

import argparse
import os
import platform
import re
from importlib import import_module
from pathlib import Path

# One thread each, set before NumPy loads. A suite that measures threads sets its own number.
for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "MANYARMS_THREADS"):
    os.environ[_name] = "1"

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
HEADER = "| Work | manyarms | Against | Theirs | Ratio | Target |\n|---|---|---|---|---|---|"


def suites():
    """The modules here that have a title."""
    return sorted(p.stem for p in HERE.glob("[!_]*.py") if "\nTITLE = " in p.read_text("utf-8"))


def row(line):
    ratio = "" if line.ratio is None else f"{float(f'{line.ratio:.3g}'):,g}×"
    target = ""
    if line.target is not None:
        target = f"{'≤' if line.lower_is_better else '≥'} {line.target:g}×"
        target += "" if line.met else ", **missed**"
    return f"| {line.work} | {line.ours} | {line.against} | {line.theirs} | {ratio} | {target} |"


def machine():
    from importlib.metadata import version

    from llvmlite.binding import get_host_cpu_name

    processor = os.environ.get("NUMBA_CPU_NAME", get_host_cpu_name())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba"))
    return (
        f"{platform.system()}, {os.cpu_count()} cores, code for {processor}, "
        f"Python {platform.python_version()}, {libraries}"
    )


def write(name, section):
    """Replace the suite's section of the page, or add it at the end."""
    page, marked = PAGE.read_text("utf-8"), f"<!-- {name} -->\n{section}\n<!-- end -->"
    old = re.search(rf"<!-- {name} -->.*?<!-- end -->", page, re.DOTALL)
    PAGE.write_text(page.replace(old[0], marked) if old else f"{page}\n{marked}\n", "utf-8")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"default: all of {', '.join(suites())}")
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    parser.add_argument("--write", action="store_true", help="rewrite the tables in the docs")
    given = parser.parse_args()
    for name in given.suites or suites():
        suite, rows = import_module(f"benchmarks.{name}"), []
        print(f"\n## {suite.TITLE}\n\n{HEADER}", flush=True)
        for line in suite.measure(given.data):
            rows.append(row(line))
            print(rows[-1], flush=True)
        if given.write and rows:
            source = f"`python -m benchmarks {name}` on {machine()}."
            table = "\n".join([HEADER, *rows])
            write(name, f"## {suite.TITLE}\n\n{suite.METHOD.strip()}\n\n{table}\n\n{source}")


if __name__ == "__main__":
    main()
