"""What the cluster has, so that work is sized from it and an impossible request is refused."""

import os
from dataclasses import dataclass

import ray

from dsca_ray.config.resources import ResourceSettings
from dsca_ray.errors import InputError

_GROWTH_HINT = "If an autoscaler will add nodes, set resources.max_cpus and resources.max_gpus."


@dataclass(frozen=True)
class Capacity:
    cpus: int  # now
    gpus: int
    most_cpus: int  # once the autoscaler has added all it may
    most_gpus: int
    smallest_node_cpus: int
    use_gpu: bool
    fixed: bool  # one machine, which will neither grow nor shrink

    @staticmethod
    def of_cluster(settings: ResourceSettings) -> "Capacity":
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus, gpus = (sum(int(node.get(kind, 0)) for node in nodes) for kind in ("CPU", "GPU"))
        # Ray does not publish its autoscaler's limits, so the cluster's definition passes them on.
        most_cpus = max(cpus, settings.max_cpus or int(os.environ.get("DSCA_RAY_MAX_CPUS", 0)))
        most_gpus = max(gpus, settings.max_gpus or int(os.environ.get("DSCA_RAY_MAX_GPUS", 0)))
        if settings.device == "gpu" and not most_gpus:
            raise InputError(f"resources.device is gpu, but the cluster has no GPU. Set it to auto. {_GROWTH_HINT}")
        smallest = min((int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1), default=1)
        use_gpu = settings.device != "cpu" and most_gpus > 0
        fixed = len(nodes) == 1 and (cpus, gpus) == (most_cpus, most_gpus)
        return Capacity(cpus, gpus, most_cpus, most_gpus, smallest, use_gpu, fixed)

    def require(self, work: str, *, cpus: int = 0, gpus: int = 0) -> None:
        for kind, wanted, most in (("CPU", cpus, self.most_cpus), ("GPU", gpus, self.most_gpus)):
            if wanted > most:
                raise InputError(
                    f"{work} needs {wanted} {kind}(s), and the cluster has {most}. Ask for less or add nodes. "
                    + _GROWTH_HINT
                )
