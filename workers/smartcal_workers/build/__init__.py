"""The build: plans what a knowledge base lacks, computes it on Ray and writes it."""

from smartcal_workers.build._cluster import connect_ray
from smartcal_workers.build._progress import BuildSummary
from smartcal_workers.build._recipe import Recipe, read_recipe
from smartcal_workers.build._runner import plan_build, run_build

__all__ = ["BuildSummary", "Recipe", "connect_ray", "plan_build", "read_recipe", "run_build"]
