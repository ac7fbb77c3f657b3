from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """A section of the config: immutable, and strict about unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
