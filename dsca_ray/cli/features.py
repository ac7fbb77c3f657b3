"""Features from and to other tools."""

from typing import Annotated

import typer

from dsca_ray.cli.options import ConfigOption, SetOption, configured
from dsca_ray.cli.results import finish

MppOption = Annotated[float | None, typer.Option(help="The slides' µm per pixel, for STAMP's positions in µm.")]


def import_(
    features: Annotated[str, typer.Argument(help="A folder of .pt or .h5 files, as another tool wrote it.")],
    out: Annotated[str | None, typer.Option(metavar="TOKENS", help="The folder for the token tables.")] = None,
    high: Annotated[str | None, typer.Option(metavar="DIR", help="A finer set, to pair with FEATURES.")] = None,
    coords: Annotated[str | None, typer.Option(metavar="DIR", help="CLAM's patches/, if kept elsewhere.")] = None,
    high_coords: Annotated[str | None, typer.Option(metavar="DIR", help="The same for --high.")] = None,
    encoder: Annotated[str | None, typer.Option(metavar="NAME", help="Names the encoder, if the files do not.")] = None,
    nearest: Annotated[bool, typer.Option("--nearest", help="Pair misaligned patches by nearness.")] = False,
    mpp: MppOption = None,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """CLAM, TRIDENT, STAMP or DSCA features, or bare .pt bags, to token tables."""
    settings = configured(config, assignments, tokens=out, mpp=mpp)
    if not settings.tokens:
        raise typer.BadParameter("say where the token tables go.", param_hint="--out")
    from dsca_ray.stages.features import import_features

    finish(
        import_features(
            features,
            high=high,
            coords=coords,
            high_coords=high_coords,
            encoder=encoder,
            nearest=nearest,
            config=settings,
        )
    )


def export(
    tokens: Annotated[str, typer.Argument(help="The token tables.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="An empty folder.")],
    layout: Annotated[
        str | None, typer.Option("--format", help="clam, trident, stamp, dsca or pt; by default the first that fits.")
    ] = None,
    mpp: MppOption = None,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Token tables to another tool's feature files."""
    settings = configured(config, assignments, mpp=mpp)
    from dsca_ray.stages.features import export_features

    finish(export_features(tokens, out, format=layout, config=settings))
