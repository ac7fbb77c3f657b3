"""What made a set of tokens. Tokens of different recipes are never mixed."""

from typing import Any

from dsca_ray.config.base import Settings
from dsca_ray.config.tiling import TilingSettings


class Recipe(Settings):
    origin: str = "extract"  # or the layout that was imported, such as "clam"
    encoder: str
    weights: str = ""  # a digest of the weights and preprocessing; unknown for imports
    width: int
    ratio: int | None  # λ; None for tokens of one resolution
    positions: bool
    tiling: TilingSettings | None = None  # unknown for imports

    def differences(self, other: "Recipe") -> str:
        """Each way in which `other` differs, in words; empty if its tokens can be mixed with these."""
        mine, theirs = self._identity(), other._identity()
        if self.weights and self.weights == other.weights:
            theirs["encoder"] = mine["encoder"]  # the same weights under another name or folder
        keys = [key for key in mine if key in theirs and mine[key] != theirs[key]]
        return ", ".join(f"{key} {mine[key]!r} against {theirs[key]!r}" for key in keys)

    def _identity(self) -> dict[str, Any]:
        values = self.model_dump()
        return {f"tiling.{key}": value for key, value in (values.pop("tiling") or {}).items()} | values
