import json
from typing import Annotated

import typer

from dsca_ray.cli.options import ConfigOption, JsonOption, SetOption, configured


def profile(
    model: Annotated[str | None, typer.Option(metavar="NAME", help="One model; all of them by default.")] = None,
    regions: Annotated[int, typer.Option(metavar="N", help="Regions in the bag; the paper has 210.")] = 210,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Parameters, MACs and latency of every model, beside the published figures."""
    settings = configured(config, assignments)
    from dsca_ray.stages.profile import profile

    result = profile(model, regions=regions, config=settings)
    print(json.dumps(result.as_json(), indent=2) if as_json else result.summary())
