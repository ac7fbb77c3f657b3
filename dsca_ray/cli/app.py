"""The `dsca-ray` command."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from dsca_ray import __version__, storage
from dsca_ray.cli import check, evaluate, features, heatmap, predict, profile, study
from dsca_ray.errors import hopeless
from dsca_ray.progress import say
from dsca_ray.startup import collect_garbage_rarely

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    study.demo,
    study.run,
    check.check,
    study.extract,
    features.import_,
    features.export,
    study.train,
    study.tune,
    evaluate.evaluate,
    predict.predict,
    heatmap.heatmap,
    profile.profile,
):
    app.command(command.__name__.rstrip("_"))(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dsca-ray {__version__}")
        raise typer.Exit


@app.callback()
def _main(version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False) -> None:
    """Whole-slide images and a clinical table to a cancer survival study. Any path may be local or s3://."""


def _interrupt(*_: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # let the clean-up finish
    raise KeyboardInterrupt


def main(arguments: Sequence[str] | None = None) -> None:
    collect_garbage_rarely()
    signal.signal(signal.SIGINT, _interrupt)
    try:
        app(arguments, prog_name="dsca-ray")
    except BaseException as error:
        # Typer and Ray each turn Ctrl-C into something else, so the handler is asked.
        if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
            say("Interrupted. Finished work is kept: run the same command to carry on.")
            sys.stdout.flush()
            os._exit(1)  # threads that wait on a stopped Ray would hold up a normal exit
        if not (known := hopeless(error) or storage.explain(error)):
            raise
        say(f"Error: {known}")
        sys.exit(known.exit_status)
