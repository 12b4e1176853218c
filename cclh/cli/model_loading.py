"""Loads the model concurrently with the first analysis: importing torch dominates startup."""

import gc
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from cclh.features.analysis.pipeline import Analysis, analyze_snapshot
from cclh.snapshot import tables
from cclh.snapshot.masking import mask_snapshot
from cclh.utils.torch_startup import limit_inference_threads

if TYPE_CHECKING:
    from cclh.model.predictor import Model


def load_model_and_analyze(
    model_path: Path | None, snapshots: Iterator[tables.Snapshot]
) -> tuple[Model, Iterator[Analysis]]:
    """Return the model at `model_path` (None: the shipped one) and the analyses of `snapshots`.

    The first snapshot is read before the model loads, so that invalid input fails fast, and is
    analyzed in a thread during the load. The others are analyzed lazily. All are masked first.
    """
    with ThreadPoolExecutor(1) as executor:
        first_analysis = executor.submit(_mask_and_analyze, next(snapshots))
        loaded_model = load_model_without_gc(model_path)
    return loaded_model, itertools.chain(
        [first_analysis.result()], map(_mask_and_analyze, snapshots)
    )


def _mask_and_analyze(snapshot: tables.Snapshot) -> Analysis:
    return analyze_snapshot(mask_snapshot(snapshot))


def load_model_without_gc(model_path: Path | None) -> Model:
    limit_inference_threads()
    # The garbage collector would repeatedly scan the million live objects that torch creates.
    gc.disable()
    try:
        from cclh.model.serialization import load_model

        return load_model(model_path)
    finally:
        gc.freeze()
        gc.enable()
