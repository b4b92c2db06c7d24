"""The quality tables: each method's scores beside framewise's, as means over seeds.

    python -m benchmarks.quality --model mini --out quality
    python -m benchmarks.quality --long-shots orbit:0:300 shots/plaza shots/plaza+surface

A shot is a path, or KIND[:SEED[:FRAMES]] for a generated one. Its surface passes serve only to measure identity, unless
+surface follows its path. Frames stay in --out, and are made again when the model, shot, settings or code change.

A long shot has framewise renders of a few frames only. Strangeness is taken on 8, against the next two seeds. Detail is
the ratio on the same 12. Worst detail is the softest of all frames over the softest of framewise's 12, so it errs low.
Identity is that of the worst object. The loop step should be near 1 where the shot loops, and means nothing elsewhere.
"""

import argparse
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from benchmarks.handicaps import HANDICAPS
from benchmarks.runs import Bench, Run, Setup
from benchmarks.scoring import Case, Figures, score
from benchmarks.shots import canonical
from videocontrolnet import VcnError

SHOTS = ("orbit", "pan", "dolly-in", "dolly-out", "crossing", "thin")
PROMPTS = ("brick, grass, sunset", "wood, paving, blue sky", "stone, sand, blue sky")  # taken in turn by seed

Work = Callable[[Bench, Any], Any]
Mapper = Callable[[Work, Sequence[Any]], list[Any]]
worker_bench = cache(Bench)


def in_worker(setup: Setup, work: Work, item: Any) -> Any:
    return work(worker_bench(setup), item)


@contextmanager
def workers(bench: Bench, jobs: int) -> Iterator[Mapper]:
    """A map of work over items, in this process or in several that each have a bench."""
    if jobs == 1:
        yield lambda work, items: [work(bench, item) for item in items]
        return
    threads = max(1, torch.get_num_threads() // jobs)
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), torch.set_num_threads, (threads,)) as pool:
        yield lambda work, items: list(pool.map(partial(in_worker, bench.setup, work), items))


def runs_of(shots: Sequence[str], methods: Sequence[str], args: argparse.Namespace) -> list[Run]:
    runs = (
        Run(canonical(shot), method, args.prompt or PROMPTS[seed % len(PROMPTS)], seed, handicap)
        for shot, handicap, method, seed in product(shots, args.handicaps, methods, args.seeds)
    )
    return list(dict.fromkeys(runs))


def measured(cases: Sequence[Case], each: Mapper) -> dict[Run, Figures]:
    """Cases share baselines, so every run is made, once, before any is scored."""
    each(Bench.make, list(dict.fromkeys(run for case in cases for run in (case.run, *case.baselines))))
    return dict(zip((case.run for case in cases), each(score, cases), strict=True))


def table(figures: dict[Run, Figures]) -> str:
    """In Markdown: for each method and handicap, the mean of all shots, and then each shot."""
    columns = list(next(iter(figures.values())))

    def row(label: str, runs: Sequence[Run]) -> list[str]:
        values = ([x for run in runs if (x := figures[run][name]) is not None] for name in columns)
        return [label, *(f"{fmean(some):.2f}" if some else "-" for some in values)]

    rows = [["", *columns], ["---"] * (len(columns) + 1)]
    for handicap, method in dict.fromkeys((run.handicap, run.method) for run in figures):
        runs = [run for run in figures if (run.handicap, run.method) == (handicap, method)]
        rows.append(row(f"**{method}**" if handicap == "none" else f"**{method}, {handicap}**", runs))
        for shot in dict.fromkeys(run.shot for run in runs):
            rows.append(row(Path(shot).name, [run for run in runs if run.shot == shot]))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


def tables(args: argparse.Namespace) -> Iterator[str]:
    bench = Bench(Setup(args.out, args.model, args.device, args.size, args.feature_model))
    shots = args.shots or (() if args.long_shots else SHOTS)
    lengths = {name: len(bench.shot(name)) for name in map(canonical, (*shots, *args.long_shots))}
    short = [Case.short(run) for run in runs_of(shots, args.methods or ("paint", "medm"), args)]
    long = [Case.long(run, lengths[run.shot]) for run in runs_of(args.long_shots, args.methods or ("paint",), args)]
    with workers(bench, args.jobs) as each:
        yield from (table(measured(cases, each)) for cases in (short, long) if cases)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="mini")
    parser.add_argument("--out", type=Path, default=Path("out-quality"))
    parser.add_argument("--shots", nargs="+", help="for the short table (default: six generated, if no --long-shots)")
    parser.add_argument("--long-shots", nargs="+", default=(), help="for the long table")
    parser.add_argument("--seeds", nargs="+", type=int, default=(0, 1, 2))
    parser.add_argument(
        "--methods", nargs="+", choices=("paint", "medm", "noise-opt"), help="default: paint, and medm on short shots"
    )
    parser.add_argument("--handicaps", nargs="+", default=("none",), choices=HANDICAPS)
    parser.add_argument("--prompt", help="for every run (default: one for each seed)")
    parser.add_argument("--size", metavar="WxH", help="that the model works at (default: what suits it)")
    parser.add_argument("--feature-model", metavar="PATH|HUB_ID", help="the DINOv2 for strangeness")
    parser.add_argument("--device")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    args = parser.parse_args(argv)
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        for text in tables(args):
            print(text, flush=True)
    except VcnError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
