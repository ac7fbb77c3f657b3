"""Whether an extraction is worth starting Ray for."""

from dsca_ray.distributed.runtime import local_cpus, ray_is_wanted
from dsca_ray.extraction.ledger import Ledger
from dsca_ray.extraction.local import extract_here
from dsca_ray.extraction.steps import Steps

# About 4,000 patches. Ray takes ten seconds to start and stop its workers, and on so few it cannot win them back.
_MOST_BYTES_HERE = 64 << 20


def extract_where_fastest(ledger: Ledger, steps: Steps) -> None:
    resources = steps.config.resources
    if sum(slide.source.size for slide in ledger.open.values()) <= _MOST_BYTES_HERE and not ray_is_wanted(resources):
        extract_here(ledger, steps, local_cpus(resources))
    else:
        from dsca_ray.distributed.extract import extract_on_ray  # Ray Data takes half a second to import

        extract_on_ray(ledger, steps)
