"""The `cclh train` command."""

from pathlib import Path
from typing import Annotated

import typer

from cclh.api.choices import Ablation, Preset
from cclh.cli import common
from cclh.errors import InputError


def train_model(
    datasets: common.Datasets,
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The model file to write.")
    ],
    preset: Annotated[
        Preset | None,
        typer.Option(help="The architecture. Default: that of --from, else `default`."),
    ] = None,
    parent_path: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="The model to fine-tune.")
    ] = None,
    scratch: Annotated[
        bool, typer.Option("--scratch", help="Start from random weights, not the shipped model.")
    ] = False,
    hypergraph: Annotated[
        bool,
        typer.Option(help="If disabled, suspects are scored independently; needs --scratch."),
    ] = True,
    without: Annotated[
        list[Ablation] | None,
        typer.Option(help="Remove a part of the model (ablation); needs --scratch."),
    ] = None,
    portable: Annotated[
        bool,
        typer.Option("--portable", help="Learn no metric names, event reasons or log templates."),
    ] = False,
    epochs: Annotated[
        int | None,
        typer.Option(min=1, help="The maximum number of epochs. Default: by the number of cases."),
    ] = None,
    theta: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="The training HR@1 at which the classifier starts to train. Default: searched.",
        ),
    ] = None,
    rule_weight: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=10,
            help="The weight of the label-free rule in the ranking. Default: inherited, else 0.",
        ),
    ] = None,
    seed: common.Seed = 0,
    worker_count: Annotated[
        int | None,
        typer.Option(
            "--workers",
            min=1,
            help="The maximum number of processes that read cases. Default: one per core.",
        ),
    ] = None,
    cache: Annotated[
        bool, typer.Option(help="Reuse the features of cases that an earlier training has read.")
    ] = True,
) -> None:
    """Train a model on the cases whose split is not `test`. An interrupted run resumes."""
    if parent_path and scratch:
        raise InputError("--from and --scratch are mutually exclusive")
    if output_path.is_dir():
        raise InputError(
            f"--out {output_path} is a directory; expected a file, "
            f"such as {output_path}/model.safetensors"
        )
    output_path.parent.mkdir(parents=True, exist_ok=True)  # fail now, not after training
    from cclh.evaluation.datasets import read_training_cases
    from cclh.model.serialization import load_model, save_model
    from cclh.training import case_reading, distributed, feature_cache, trainer

    cases = read_training_cases(datasets)
    is_fine_tuning = parent_path or not (scratch or preset == "paper")
    parent = load_model(parent_path) if is_fine_tuning else None
    if parent and preset and preset != parent.config.preset:
        raise InputError(
            f"--preset is {preset}, but --from is a model of the {parent.config.preset} preset"
        )
    if parent and (without or not hypergraph):
        flag = "--without" if without else "--no-hypergraph"
        raise InputError(f"{flag} changes the network, so it needs --scratch")
    checkpoint_path = output_path.with_name(f"{output_path.name}.checkpoint")
    options = trainer.TrainingOptions(
        preset=parent.config.preset if parent else preset or "default",
        parent_model=parent,
        hypergraph=hypergraph,
        without=tuple(without or ()),
        portable=portable,
        epochs=epochs,
        theta=theta,
        rule_weight=rule_weight,
        seed=seed,
        worker_count=worker_count or case_reading.count_available_workers(),
        cache_directory=feature_cache.get_default_directory() if cache else None,
        checkpoint_path=checkpoint_path,
    )
    with distributed.open_process_group():
        model = trainer.train_model(cases, options, common.TerminalProgressReporter())
        if distributed.is_rank_zero():
            save_model(model, output_path)
            checkpoint_path.unlink()
