from pydantic import Field, PositiveFloat

from dsca_ray.config.base import Settings


class ReportSettings(Settings):
    bootstrap: int = Field(default=1000, ge=50, le=10_000, description="Resamples of patients behind each interval")
    times: tuple[PositiveFloat, ...] = Field(
        default=(),
        max_length=12,
        description="Times for the AUC, in the study's unit; the last ends Uno's C and the Brier score, and the middle "
        "one is that of calibration. Round times within follow-up by default",
    )
