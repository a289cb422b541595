"""`run` on a folder, a pattern or a list of pictures."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ocl4dnn.cli import FAILED, inputs, printing
from ocl4dnn.cli.loading import NO_WEIGHTS, wanted_blobs, weights_file
from ocl4dnn.cli.options import not_negative, positive
from ocl4dnn.cli.results import THRESHOLD, TOP
from ocl4dnn.errors import Error
from ocl4dnn.model import quoted
from ocl4dnn.model.wording import escaped

if TYPE_CHECKING:
    from ocl4dnn.batch.job import Job
    from ocl4dnn.batch.recipe import Recipe

_ARRAY_ENDINGS = (".npy", ".npz")
_OWN_OPTIONS = ("batch", "part_size", "threads", "ray", "workers", "gpus_per_worker")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "many pictures",
        "--input also takes folders, patterns such as 'photos/**/*.jpg', and .txt lists of paths. --output is then a "
        "folder, and the same command resumes a broken run. The exit code is 1 if a picture had to be skipped.",
    )
    group.add_argument("--batch", type=positive, metavar="N", help="pictures in one pass (default: by their size)")
    group.add_argument("--part-size", type=positive, metavar="N", help="pictures in one file (default: up to 256)")
    group.add_argument("--threads", type=positive, metavar="N", help="for decoding (default: one a core, up to 16)")
    group.add_argument(
        "--ray", nargs="?", const="local", metavar="ADDRESS", help="use this Ray cluster, or a local one"
    )
    group.add_argument("--workers", type=positive, metavar="N", help="with --ray (default: one a GPU, or a machine)")
    group.add_argument(
        "--gpus-per-worker", type=not_negative, metavar="G", help="with --ray: wait for them, as when it autoscales"
    )


def is_wanted(args: argparse.Namespace) -> bool:
    if any(getattr(args, option) is not None for option in _OWN_OPTIONS):
        return True
    files = [_split(argument)[1] for argument in args.input if not argument.lower().endswith(_ARRAY_ENDINGS)]
    if not files:
        return False
    from ocl4dnn.batch.listing import names_many

    # The shell may have expanded a pattern already.
    is_folder = args.output and (os.path.isdir(args.output) or args.output.endswith(("/", os.sep)))
    may_be_folder = args.output and not args.output.lower().endswith(_ARRAY_ENDINGS)
    return bool(is_folder or (may_be_folder and len(files) > 1) or any(map(names_many, files)))


def main(args: argparse.Namespace) -> int:
    from ocl4dnn.batch.job import Job
    from ocl4dnn.batch.listing import Listing
    from ocl4dnn.batch.store import Store

    started = time.perf_counter()
    _require_fitting_options(args)
    recipe, sources = _recipe(args)
    with contextlib.closing(Listing(sources)) as listing:
        job = Job(recipe, listing, Store(args.output), args.part_size)
        job.on_skip = lambda name, reason: _say(f"skipped {name}: {reason}")
        try:
            device, batch = (_run_here if args.ray is None else _run_on_cluster)(job, len(listing), args)
        except KeyboardInterrupt:
            _say("interrupted; the same command resumes")
            raise
    counts = {"pictures": len(listing), "skipped": job.skipped, "resumed": job.found_done}
    _report(job, args, {**counts, "other_files": listing.passed_over, "batch": batch}, device, started)
    return FAILED if job.skipped else 0


def _run_here(job: "Job", total: int, args: argparse.Namespace) -> tuple[str, int]:
    from ocl4dnn.batch.pipeline import Pipeline

    pipeline = Pipeline(job.recipe, args.threads)
    with job.opened(pipeline.net.device), _progress(job, total):
        job.run_here(pipeline)
    return pipeline.net.device, pipeline.batch


def _run_on_cluster(job: "Job", total: int, args: argparse.Namespace) -> tuple[str, int]:
    from ocl4dnn.batch import cluster

    with job.opened(None):
        if job.parts_to_do:
            with cluster.connected(args.ray) as ray, _progress(job, total):
                cluster.run_on_cluster(
                    job, ray, cluster.Wish(args.workers, args.threads, args.gpus_per_worker), printing.warn
                )
    return f"Ray ({args.ray})", job.arrangement.batch


def _require_fitting_options(args: argparse.Namespace) -> None:
    if not args.output or args.output.lower().endswith(_ARRAY_ENDINGS):
        raise Error("the results of many pictures go into a folder; give --output DIR")
    for flag, default in {"draw": None, "saliency": None, "labels": None, "top": TOP, "threshold": THRESHOLD}.items():
        if getattr(args, flag) != default:
            raise Error(f"--{flag} takes a single picture; of many, the blobs are saved as they are")
    if args.gpus_per_worker and args.ray in (None, "local"):
        raise Error("--gpus-per-worker needs --ray ADDRESS")
    if args.workers and args.ray is None:
        raise Error("--workers needs --ray; for the threads that decode, give --threads")


def _split(argument: str) -> tuple[str | None, str]:
    name, equals, file = argument.partition("=")
    is_named = equals and not os.path.exists(argument) and not os.path.isdir(os.path.dirname(name) or os.devnull)
    return (name, os.path.expanduser(file)) if is_named else (None, argument)


def _recipe(args: argparse.Namespace) -> tuple["Recipe", list[str]]:
    """What the options ask to be done to each picture, and where the pictures are."""
    from ocl4dnn.batch.predictor import portable_plugin
    from ocl4dnn.batch.recipe import Recipe

    arrays = [argument for argument in args.input if argument.lower().endswith(_ARRAY_ENDINGS)]
    sources = [_split(argument) for argument in args.input if not argument.lower().endswith(_ARRAY_ENDINGS)]
    if not sources:
        raise Error("--input names no pictures; give it a folder, a pattern or a .txt list")
    blobs = {name for name, _ in sources if name}
    if len(blobs) > 1:
        raise Error(f"many pictures go into one input, not into {' and '.join(map(quoted, sorted(blobs)))}")
    weights = weights_file(args)
    recipe = Recipe(
        os.path.abspath(args.net),
        weights and os.path.abspath(weights),
        keep_size=args.keep_size,
        preprocessing=inputs.preprocessing(args),
        device=args.device,
        precision=args.precision,
        phase=args.phase,
        level=args.level,
        stages=tuple(args.stage),
        plugins=tuple(map(portable_plugin, args.plugin)),
        python_layers=args.python_layers,
    )
    return _fitted(recipe, args, next(iter(blobs), None), arrays), [source for _, source in sources]


def _fitted(recipe: "Recipe", args: argparse.Namespace, blob: str | None, arrays: list[str]) -> "Recipe":
    """With all that takes a look at the net."""
    graph = recipe.graph()
    chosen_shapes = inputs.chosen_shapes(graph, args.shape)
    shapes = {value.name: shape for value, shape in graph.declared.items()} | chosen_shapes
    blob = blob or inputs.picture_input(graph, shapes, "--input")
    inputs.require_stated_preprocessing(graph, blob, args)
    others = {name: shape for name, shape in shapes.items() if name != blob}
    given = inputs.read_files(graph, others, argparse.Namespace(**{**vars(args), "input": arrays}))
    chosen = chosen_shapes.get(blob)
    return replace(
        recipe,
        blobs=wanted_blobs(graph, args.blob),
        input=blob,
        shape=chosen and chosen[1:],
        batch=args.batch or (chosen[0] if chosen else None),
        other_inputs={name: item.values for name, item in given.items()},
    )


@contextlib.contextmanager
def _progress(job: "Job", total: int) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), "pictures,", progress.TimeRemainingColumn(), "left"
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total, completed=job.found_done)
        job.on_advance = lambda count: bar.advance(task, count)
        yield


def _say(text: str) -> None:
    print("ocl4dnn:", escaped(text), file=sys.stderr)


def _report(job: "Job", args: argparse.Namespace, counts: dict[str, int], device: str, started: float) -> None:
    seconds, weights, names = time.perf_counter() - started, job.recipe.weights, job.arrangement.names
    if args.json:
        where = {
            "net": args.net,
            "weights": weights,
            "device": device,
            "devices": sorted(job.devices),
            "precision": args.precision,
        }
        printing.print_json({**where, "output": args.output, "blobs": names, **counts, "seconds": seconds})
        return
    device += f" on {' and '.join(sorted(job.devices))}" if args.ray and job.devices else ""
    fresh = counts["pictures"] - counts["resumed"]
    words = [f"{counts['pictures'] - counts['skipped']:,} done"]
    words += [f"{counts['skipped']:,} skipped"] if counts["skipped"] else []
    words += [f"{counts['resumed']:,} from an earlier run"] if counts["resumed"] else []
    words += [f"{printing.counted(counts['other_files'], 'other file')} passed over"] if counts["other_files"] else []
    facts = [("Net", args.net), ("Weights", str(weights or NO_WEIGHTS))]
    facts += [("Device", f"{device}, {args.precision}, batches of {counts['batch']}"), ("Pictures", ", ".join(words))]
    facts += [("Time", f"{seconds:,.1f} s, {fresh / seconds:,.0f} pictures a second")] if fresh else []
    printing.facts([*facts, ("Saved", f"{args.output}: {', '.join(names)}")])
