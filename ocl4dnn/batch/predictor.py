"""A net as a function from columns of pictures to columns of results, for Ray Data and other pools of workers."""

import os
import threading
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ocl4dnn.batch.arrangement import Arrangement
from ocl4dnn.batch.pipeline import Outcome, Pipeline
from ocl4dnn.batch.recipe import Recipe
from ocl4dnn.engine.stream import Options
from ocl4dnn.errors import Error
from ocl4dnn.files.archives import Array
from ocl4dnn.model import quoted
from ocl4dnn.pictures.values import Preprocessing, as_mean, read_mean
from ocl4dnn.runtime.process import claim_process

File = str | os.PathLike[str] | bytes

_COLUMNS = ("image", "bytes", "path")
_MOST_KEPT = 2
_kept: dict[str, tuple[Pipeline, threading.Lock]] = {}
"""The nets of this process. Pools unpickle a function anew for each task, and the copies must share one net."""
_lock = threading.Lock()


class Predictor:
    """Holds no device until it is called, and can be pickled. A file given as bytes travels in the pickle."""

    def __init__(
        self,
        net: File,
        weights: File | None = None,
        *,
        blobs: Sequence[str] = (),
        mean: ArrayLike | os.PathLike[str] = 0,
        scale: ArrayLike = 1,
        channel_order: str = "BGR",
        keep_size: bool = False,
        inputs: Mapping[str, ArrayLike] | None = None,
        batch: int | None = None,
        device: str | int | None = None,
        precision: str = "fp32",
        plugins: Sequence[str] = (),
        python_layers: bool = False,
    ) -> None:
        if channel_order not in ("BGR", "RGB"):
            raise Error(f"channel_order must be BGR or RGB, not {channel_order!r:.80}")
        if batch is not None and batch < 1:
            raise Error(f"batch must be 1 or more, not {batch}")
        means = read_mean(os.fspath(mean)) if isinstance(mean, str | os.PathLike) else as_mean(_floats(mean), "mean")
        self._recipe = Recipe(
            _portable(net),
            None if weights is None else _portable(weights),
            blobs=(blobs,) if isinstance(blobs, str) else tuple(blobs),
            keep_size=keep_size,
            preprocessing=Preprocessing(channel_order, means, _floats(scale).ravel()),
            other_inputs={name: _floats(values) for name, values in (inputs or {}).items()},
            batch=batch,
            device=device,
            precision=Options(precision).precision,
            plugins=tuple(portable_plugin(os.fspath(plugin)) for plugin in plugins),
            python_layers=python_layers,
        )
        Arrangement(self._recipe, self._recipe.graph())  # so that a mistake shows here, and not on a worker
        self._token = uuid.uuid4().hex
        self._held: tuple[Pipeline, threading.Lock] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_held": None}

    def __call__(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Pictures come from the first of the columns `image`, `bytes` and `path`. All but the first two pass through.

        It adds a column for each blob, and `error`, which is empty unless the picture could not be read.
        """
        source = next((name for name in _COLUMNS if name in columns), None)
        if source is None:
            raise Error(f"the pictures must be in a column named image, bytes or path; there are {list(columns)}")
        pictures = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in columns[source]]
        pipeline, turn = self._pipeline()
        passed = {name: columns[name] for name in columns if name not in _COLUMNS[:2]}
        if taken := sorted(passed.keys() & {*pipeline.arrangement.names, "error"}):
            raise Error(f"the results would replace the column {quoted(taken[0])}; rename it")
        with turn:
            outcomes = [item for _, group in pipeline.run([(None, pictures)]) for item in group]
        results = {name: _column(name, outcomes, pipeline.arrangement) for name in pipeline.arrangement.names}
        errors = np.array([item if isinstance(item, str) else "" for item in outcomes], object)
        return {**passed, **results, "error": errors}

    def _pipeline(self) -> tuple[Pipeline, threading.Lock]:
        claim_process()
        with _lock:
            self._held = self._held or _kept.get(self._token) or (Pipeline(self._recipe), threading.Lock())
            _kept[self._token] = self._held
            if len(_kept) > _MOST_KEPT:
                del _kept[next(iter(_kept))]
            return self._held


def portable_plugin(plugin: str) -> str:
    return os.path.abspath(plugin) if os.path.isfile(plugin) else plugin


def _portable(file: File) -> str | bytes:
    """A worker may have another working folder."""
    return file if isinstance(file, bytes) else os.path.abspath(file)


def _floats(values: Any) -> Array:
    try:
        return np.array(values, np.float32, ndmin=1)
    except (TypeError, ValueError) as error:
        raise Error(f"{values!r:.80} is not an array of numbers") from error


def _column(name: str, outcomes: list[Outcome], arrangement: Arrangement) -> Array:
    """One array, with NaN for an unreadable picture. A ragged blob is an array of arrays, with an empty one for it."""
    shares = {row: item[name] for row, item in enumerate(outcomes) if not isinstance(item, str)}
    column: Array
    if name in arrangement.ragged:
        column = np.empty(len(outcomes), object)
        column.fill(np.zeros(arrangement.empty_shape(name), np.float32))
    else:
        column = np.full((len(outcomes), *arrangement.share_shape(name)), np.nan, np.float32)
    for row, share in shares.items():
        column[row] = share
    return column
