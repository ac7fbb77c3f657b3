from pydantic import Field

from dsca_ray.config.base import Settings


class ReportSettings(Settings):
    bootstrap: int = Field(default=1000, ge=50, le=100_000, description="Resamples of patients behind each interval")
