from pydantic import Field

from dsca_ray.config.base import Settings


class CohortSettings(Settings):
    """How the clinical table is read. The field's usual layouts need none of this."""

    covariates: tuple[str, ...] = Field(
        default=(), description="Columns for the clinical Cox model, such as age and stage"
    )


class SplitSettings(Settings):
    file: str | None = Field(default=None, description="Your own splits, in place of generated ones")
    folds: int = Field(default=5, ge=2, le=100, description="Folds by patient, stratified by event")
    val_fraction: float = Field(default=0.2, gt=0, lt=1, description="Share of each training part kept for validation")
