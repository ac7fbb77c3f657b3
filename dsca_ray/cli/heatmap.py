from typing import Annotated

import typer

from dsca_ray.cli.options import ConfigOption, SetOption, configured


def heatmap(
    run: Annotated[str, typer.Argument(help="A run, or a copy of its model folder.")],
    patient: Annotated[str, typer.Option(metavar="ID", help="The patient to draw.")],
    out: Annotated[str | None, typer.Option(metavar="DIR", help="RUN/heatmaps by default.")] = None,
    slides: Annotated[str | None, typer.Option(metavar="PATH", help="Where the slides are, if they moved.")] = None,
    tokens: Annotated[str | None, typer.Option(metavar="DIR", help="A new patient's tokens, or moved ones.")] = None,
    fold: Annotated[int | None, typer.Option(metavar="K", help="By default, those that never saw them.")] = None,
    top: Annotated[int, typer.Option(metavar="N", help="Regions and patches to save as pictures.")] = 8,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """One patient's attention at both resolutions: pictures, top patches and GeoJSON for QuPath."""
    settings = configured(config, assignments, tokens=tokens, slides=slides)
    from dsca_ray.stages.heatmap import heatmap

    print(heatmap(run, patient, out=out, fold=fold, top=top, config=settings).summary())
