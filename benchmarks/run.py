"""Measures the tables in benchmarks/results: ``make benchmarks DATA=DIR [WORK=DIR] [ONLY="NAME..."]``.

A name is that of a table, or of a group: accuracy, timed or papers. Tables of accuracy run two at a time, and
timed ones alone, so keep the machine idle. The work folder keeps the stored tasks, the peers' results and a
log for each table. Run again, it skips the tables that have finished there, unless ``--again`` is given.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks._real_data import RESULTS, commit

ROOT = Path(__file__).parent.parent
#: Each table's module and arguments. In a group the longest come first, so that both cores finish together.
ACCURACY = {
    "warehouse": "warehouse",
    "monitoring": "monitoring --scale 0.5",
    "check_coverage": "check_coverage --runs 500",
    "populations-benchmark": "populations --role benchmark --data {data} --tasks {benchmark}",
    "quality": "quality --data {data} --tasks {benchmark} --cache {work}/peers",
    "gain": "gain --runs 100",
    "exports": "exports agreement --data {data} --tasks {knowledge}",
    "decision_guarantees": "decision_guarantees --runs 500",
    "rates": "rates --data {data} --draws 50",
    "team": "team --data {data}",
    "following_time": "following_time --data {data} --roles knowledge benchmark",
    "check_sites": "check_sites --runs 500",
    "advice": "advice --data {data}",
    "evidence_counts": "evidence_counts",
    "preserve": "preserve --data {data} --tasks {knowledge}",
    "set_groups": "set_groups",
    "reading": "reading --cases {data}/../cases --data {data} --tasks {quick}",
    "combining-benchmark": "combining --role benchmark --data {data}",
    "doubts": "doubts --data {data} --tasks {quick}",
    "decision_peers-benchmark": "decision_peers --role benchmark --data {data}",
    "decision_peers-knowledge": "decision_peers --role knowledge --data {data}",
    "rare_events": "large_inputs rare-events",
    "language_model": "language_model --data {data} --logs {work}/language-model",
    "check_peers": "check_peers --data {data}",
}
TIMED = {
    "default_fit": "default_fit --data {data} --tasks {knowledge}",
    "speed": "speed --tasks {benchmark}",
    "solvers": "solvers",
    "one_row": "exports speed --data {data} --tasks {knowledge}",
    "service": "service",
    "build_throughput": "build_throughput --data {data} --repeats 3",
    "reading_speed": "large_files reading",
    "commands": "commands",
    "check_speed": "check_speed",
    "time_limits": "large_inputs time-limits",
    "populations_scale": "populations_scale",
    "sets_speed": "sets_speed",
    "many_rows": "large_files rows",
    "build_scaling": "build_scaling --tables 100",
    "knowledge_base": "knowledge_base",
    "service_load": "service_load",
    "knowledge_base_scale": "knowledge_base_scale",
}
PAPERS = {
    "sets_at_scale": "sets_at_scale predict compare write --texts {data}/text/sst5.parquet "
    "--cache {work}/tokens",
    "sets": "sets --data {data} --cache {work}/predictions",
    "set_ablation": "sets_at_scale predict ablate --texts {data}/text/sst5.parquet --cache {work}/tokens",
    "evaluation/evaluation": "rebuild --step evaluation --data {data} --work {work}/knowledge",
}
GROUPS = {"accuracy": ACCURACY, "timed": TIMED, "papers": PAPERS}
TABLES = ACCURACY | TIMED | PAPERS
#: The evaluation is not timed, but it runs on every core.
ALONE = {*TIMED, "evaluation/evaluation"}
#: These compare processor times. Idle threads spin, which would count against whichever side starts them.
ONE_THREAD = {"default_fit", "solvers", "speed", "one_row", "sets_speed", "reading_speed"}
TASK_KINDS = ("benchmark", "knowledge", "quick")

LOG = """# When each table was measured

`make benchmarks` writes this page. The seconds are those of the whole run, by the clock.
[Benchmarks](../../docs/benchmarks.md) says what each table is for.

| Table | Commit | Seconds |
|---|---|---|
"""
_writing = threading.Lock()


def record(name, seconds):
    page = RESULTS / "README.md"
    with _writing:
        rows = dict(re.findall(r"^\| \[(.*?)\]\S* (.*)", page.read_text(), re.M)) if page.exists() else {}
        rows[name] = f"| {commit()} | {seconds:.0f} |"
        page.write_text(LOG + "".join(f"| [{each}]({each}.md) {rows[each]}\n" for each in sorted(rows)))


def log_of(name, work, ending):
    return work / "logs" / f"{Path(name).name}.{ending}"


def run(name, command, work):
    """Whether it succeeded. Its log then ends in .done, and otherwise in .log."""
    one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    others = {key: value for key, value in os.environ.items() if key not in one_thread}
    environment = others if name in set(TIMED) - ONE_THREAD else others | one_thread
    module, *arguments = command
    log, started = log_of(name, work, "log"), time.perf_counter()
    log_of(name, work, "done").unlink(missing_ok=True)
    with log.open("w") as out:
        command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
        failed = subprocess.call(command, cwd=ROOT, env=environment, stdout=out, stderr=out)
    seconds = time.perf_counter() - started
    print(f"{name}: {seconds:.0f} s" + f", FAILED, see {log}" * bool(failed), flush=True)
    if not failed:
        log.rename(log_of(name, work, "done"))
        if name in TABLES:
            record(name, seconds)
    return not failed


def measure(names, data, work):
    """The names of the tables that failed."""
    folders = {"data": data, "work": work} | {kind: work / f"{kind}-tasks" for kind in TASK_KINDS}
    commands = {
        f"{kind}-tasks": f"_real_data --data {{data}} --kind {kind} --out {{{kind}}}"
        for kind in TASK_KINDS
        if not folders[kind].exists() and any(f"{{{kind}}}" in TABLES[name] for name in names)
    }
    rounds = [(2, list(commands))]
    for group in GROUPS.values():
        chosen = [name for name in group if name in names]
        rounds += [(2, [n for n in chosen if n not in ALONE]), (1, [n for n in chosen if n in ALONE])]
    commands |= TABLES

    def succeeds(name):
        return run(name, [word.format(**folders) for word in shlex.split(commands[name])], work)

    (work / "logs").mkdir(parents=True, exist_ok=True)
    failed = []
    for at_once, batch in rounds:
        with ThreadPoolExecutor(at_once) as pool:
            failed += [name for name, done in zip(batch, pool.map(succeeds, batch), strict=True) if not done]
    return failed


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="Tables or groups; by default all")
    parser.add_argument("--data", type=Path, required=True, help="The folder of the manifests")
    parser.add_argument("--work", type=Path, required=True, help="A folder for tasks, caches and logs")
    parser.add_argument("--again", action="store_true", help="Also measure the tables that have finished")
    given = parser.parse_args(arguments)
    names = [name for asked in given.names or GROUPS for name in GROUPS.get(asked, [asked])]
    if unknown := set(names) - set(TABLES):
        parser.error(f"no table is called {min(unknown)}; choose from {', '.join([*GROUPS, *TABLES])}")
    left = [name for name in names if given.again or not log_of(name, given.work, "done").exists()]
    print(f"Measuring {len(left)} tables; {len(names) - len(left)} have finished already.", flush=True)
    if failed := measure(left, given.data.resolve(), given.work.resolve()):
        sys.exit(f"Failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
