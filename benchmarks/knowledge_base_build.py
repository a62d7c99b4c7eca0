"""Builds the stages of knowledge_base_stages.toml in order. Run again, it carries on where it stopped.

python -m benchmarks.knowledge_base_build --data DIR --kb URL [--until STAGE] [--dry-run]
"""

import argparse
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from smartcal_workers.build import Recipe, connect_ray, plan_build, run_build

STAGES = tomllib.loads(Path(__file__).with_name("knowledge_base_stages.toml").read_text())["stage"]
NAMES = [stage["name"] for stage in STAGES]


class Stage(NamedTuple):
    name: str
    minutes: float
    recipe: Recipe


def read_stages(data: Path, role: str, names: list[str]) -> Iterator[Stage]:
    """The named stages that have a data set of this role."""
    for stage in STAGES:
        fields = dict(stage)
        name, minutes, manifest = fields.pop("name"), fields.pop("minutes"), data / fields.pop("manifest")
        if name not in names:
            continue
        rows = pd.read_csv(manifest).query(fields.pop("where", "role == role"))
        # A multi-label file gives data sets called NAME:label-J.
        only = [pattern for each in rows.name[rows.role == role] for pattern in (each, f"{each}:*")]
        if only:
            yield Stage(name, minutes, Recipe(manifests=[manifest], role=role, only=only, **fields))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the manifests")
    parser.add_argument("--kb", required=True)
    parser.add_argument("--role", choices=["knowledge", "benchmark"], default="knowledge")
    parser.add_argument("--until", choices=NAMES, default=NAMES[-1], help="the last stage to run")
    parser.add_argument("--stages", choices=NAMES, nargs="+", help="run only these")
    parser.add_argument("--cpus", type=int)
    parser.add_argument("--dry-run", action="store_true", help="count the tasks that are left")
    args = parser.parse_args()
    stages = list(read_stages(args.data, args.role, args.stages or NAMES[: NAMES.index(args.until) + 1]))
    if args.dry_run:
        for name, minutes, recipe in stages:
            plans = [(len(plan.missing), plan.error) for plan in plan_build(recipe, args.kb)]
            errors = [error for _, error in plans if error]
            tasks = sum(missing for missing, _ in plans)
            print(
                f"{name}: {len(plans)} data sets, {tasks} tasks left, about {minutes} min", *errors, sep="; "
            )
        return
    with connect_ray(cpus=args.cpus):
        for name, _, recipe in stages:
            summary = run_build(recipe, args.kb)
            print(f"{name}: {summary}, in {summary.seconds:,.0f} s", flush=True)


if __name__ == "__main__":
    main()
