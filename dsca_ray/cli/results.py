from typing import Any

import typer

from dsca_ray.progress import say


def finish(result: Any) -> None:
    """Print a stage's result, and end with status 1 if some of its slides failed."""
    print(result.summary())
    if result.failed:
        say(f"Error: {len(result.failed)} slide(s) failed. Mend or remove them and run the same command again.")
        raise typer.Exit(1)
