"""The commands that train models."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import resight
from resight.cli.console import command_context, print_result
from resight.cli.options import WEIGHT_TERMS_HELP, DataArgument, DeviceOption, JsonOption, SettingsOption, SiteOption
from resight.report.text import format_table

app = Typer()


@app.command(epilog="Example: resight demo --out resight-demo")
def demo(
    out: Annotated[Path, Option(help="The directory for the data, the model and the report.")] = Path("resight-demo"),
    settings: SettingsOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Generate a synthetic camera network, train on it without labels, and evaluate before and after."""
    with command_context():
        result = resight.demo(out, settings=settings or (), device=device)
    evaluations = {"before": result.before, "after": result.after, "after, with time": result.after_with_time}
    rows: list[list[object]] = [["Synthetic data", "mAP", "rank-1"]]
    rows += [[label, evaluation.mAP, evaluation.rank1] for label, evaluation in evaluations.items()]
    lines = [format_table(rows), "", f"Report: {result.report}"]
    if result.run:
        lines.append(f"Synthetic videos: {result.run.tracks} tracks, {result.run.people} people: {result.run.report}")
        lines.append(f"Search them with: resight serve --gallery {result.run.gallery}")
    print_result(result.to_dict(), as_json, "\n".join(lines))


@app.command(epilog="Example: resight learn site/crops.csv --out model --minutes 12")
def learn(
    data: DataArgument,
    out: Annotated[Path, Option(help="The model directory to create.")],
    parent: Annotated[
        str | None,
        Option(
            "--from",
            metavar="MODEL",
            help="Start from this model directory, and add the site to its sites; or from a Torchreid "
            "OSNet checkpoint (.pth, .pt or hf://OWNER/REPO/FILE), which is recommended for a site with few people. "
            + WEIGHT_TERMS_HELP,
        ),
    ] = None,
    supervised: Annotated[
        bool, Option("--supervised", help="Train on the identity column. Equivalent to --method dkp.")
    ] = False,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="mgh (the default) trains without labels; dkp trains on the identity column."),
    ] = None,
    recipe: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="fast (the default), best, paper or a TOML file."),
    ] = None,
    settings: SettingsOption = None,
    minutes: Annotated[float | None, Option(help="A time budget to which the schedule is fitted.")] = None,
    site: SiteOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train a model on the train rows of DATA, without labels by default. Repeat the command to resume."""
    start_time = time.monotonic()  # importing torch counts against the budget
    with command_context():
        model = resight.learn(
            data,
            out,
            parent=parent,
            supervised=supervised,
            method=method,
            recipe=recipe,
            settings=settings or (),
            minutes=minutes,
            site=site,
            started=start_time,
            device=device,
        )
    record = model.sites[-1].record
    metrics = {name: record[name] for name in ("crops", "clusters", "steps", "seconds")}
    site_names = [model_site.name for model_site in model.sites]
    result = {"model": str(out), "model_id": model.model_id, "sites": site_names, **metrics}
    validation = record.get("validation")
    if as_json:
        result |= {"outlier_share": record["outlier_share"], "validation": validation}
    elif validation:
        result["verdict"] = validation["message"]
    print_result(result, as_json)


@app.command(epilog="Example: resight lifelong plans/three-sites.toml --root ~/reid-data --out run")
def lifelong(
    plan: Annotated[Path, Argument(help="A TOML file that lists the sites in order.")],
    out: Annotated[Path, Option(help="The directory for the models, the scores and the report.")],
    root: Annotated[
        Path | None, Option(help="The base directory of the plan's data paths; by default the plan's directory.")
    ] = None,
    settings: SettingsOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train on a sequence of sites, and evaluate on every site after each. Repeat the command to resume."""
    with command_context():
        result = resight.lifelong(plan, out, root=root, settings=settings or (), device=device)
    print_result(result.to_dict(), as_json, result.format_tables())
