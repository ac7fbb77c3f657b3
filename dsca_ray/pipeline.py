"""`python -m dsca_ray.pipeline [CONFIG]`: the entry point for Ray jobs, and the same as `dsca-ray run`."""

import sys

from dsca_ray.cli.app import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
