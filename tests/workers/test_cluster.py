"""Builds on two real Ray nodes and PostgreSQL, inside a private network."""

import os
import re
import signal
from contextlib import closing

import pandas as pd
import psycopg
import pytest

from smartcal.grid import grid_settings
from tests.support.datasets import mixed_table, write_texts
from tests.support.namespaces import HEAD, WORKER, Cluster, Namespace, children, descendants, wait_for
from tests.support.postgres import PASSWORD, Postgres

pytestmark = pytest.mark.slow
CALIBRATORS = ["identity", "temperature", "beta", "isotonic"]
GRID = ["--calibrators", ",".join(CALIBRATORS), "--classifiers", "random_forest,knn,fasttext"]
SETTINGS = len(grid_settings(CALIBRATORS))


@pytest.fixture(scope="module")
def cluster():
    with Namespace() as namespace, Cluster(namespace, PGPASSWORD=PASSWORD) as cluster:
        write_texts(cluster.data / "texts.parquet")
        (cluster.data / "tables").mkdir()
        # Far more than any test lets a build finish, so that a fault always comes in mid-build.
        table = mixed_table().to_csv(index=False)
        for number in range(3000):
            (cluster.data / "tables" / f"t{number:04}.csv").write_text(table)
        cluster.worker = None
        yield cluster


@pytest.fixture
def gpu_node(cluster):
    if cluster.worker is None or cluster.worker.poll() is not None:
        cluster.worker = cluster.add_node("--num-gpus=1")
    return cluster.worker


@pytest.fixture(scope="module")
def server(cluster):
    with Postgres(HEAD, ["nsenter", "-t", cluster.namespace.pid, "--net"]) as server:
        yield server


def read(server, url, sql):
    with closing(psycopg.connect(server.local_url(url.rpartition("/")[2]))) as connection:
        cursor = connection.cursor()
        try:
            cursor.execute(sql)
        except psycopg.errors.UndefinedTable:  # the build has not made the schema yet
            return []
        return cursor.fetchall()


def evaluations_by_dataset(server, url):
    joined = "datasets d LEFT JOIN tasks t ON t.dataset_id = d.id LEFT JOIN evaluations e ON e.task_id = t.id"
    return dict(read(server, url, f"SELECT d.name, count(e.task_id) FROM {joined} GROUP BY 1"))


def submit(cluster, *arguments):
    job = ["ray", "job", "submit", "--address=http://127.0.0.1:8265", *arguments]
    return cluster.start(*job)


def kb_option(url):
    """Ray logs a job's command line, so the password comes from the head's environment."""
    return f"--kb={url.replace(f':{PASSWORD}', '')}"


def test_a_submitted_job_uses_both_nodes_and_puts_torch_on_the_gpu_node(cluster, gpu_node, server):
    url = server.create_database()
    sources = [cluster.data / "texts.parquet", cluster.data / "tables", "--limit", "9"]
    job = submit(cluster, "--", "smartcal", "build", *sources, *GRID, kb_option(url))
    assert job.wait(900) == 0, job.log.read_text()
    log = job.log.read_text()
    assert f"17 new tasks, {17 * SETTINGS} new evaluations, 0 already done, 0 failures" in log
    assert re.search(r"^\[ *\d+ s\] \d/9 data sets: ", log, re.MULTILINE)
    ray_logs = [file for file in (cluster.folder / "session_latest" / "logs").rglob("*") if file.is_file()]
    assert [file for file in [job.log, *ray_logs] if PASSWORD.encode() in file.read_bytes()] == []
    assert any(file.name.startswith("job-driver") for file in ray_logs)

    listing = "import ray; ray.init('auto'); [print('node', n['NodeID'][:8], 'GPU' in n['Resources']) for n in ray.nodes() if n['Alive']]"  # noqa: E501
    has_gpu = dict(re.findall(r"node (\w{8}) (True|False)", cluster.run("python", "-c", listing)[1]))
    used = read(server, url, "SELECT node FROM tasks UNION SELECT node FROM evaluations")
    assert len(has_gpu) == 2
    assert {node[-8:] for (node,) in used} == set(has_gpu)
    [(node,)] = read(server, url, "SELECT node FROM tasks WHERE classifier = 'fasttext'")
    assert has_gpu[node[-8:]] == "True"


def test_a_job_refuses_a_knowledge_base_that_would_be_lost_with_its_folder(cluster):
    (cluster.data / "upload").mkdir()
    (cluster.data / "upload" / "build.toml").write_text('sources = ["sklearn:iris"]')
    job = submit(
        cluster, "--working-dir=upload", "--", "smartcal", "build", "--recipe=build.toml", "--kb=k.db"
    )
    assert job.wait(900) != 0
    assert "k.db is in Ray's temporary copy" in job.log.read_text()


def test_ray_job_stop_keeps_finished_work(cluster, server):
    url = server.create_database()
    build = ["smartcal", "build", cluster.data / "tables", *GRID, kb_option(url)]
    job = submit(cluster, "--submission-id=endless", "--", *build)
    before = wait_for(lambda: sum(evaluations_by_dataset(server, url).values()), "the first results")
    assert cluster.run("ray", "job", "stop", "--address=http://127.0.0.1:8265", "endless")[0] == 0
    job.wait(900)
    assert read(server, url, "SELECT status FROM builds") == [("stopped",)]
    assert sum(evaluations_by_dataset(server, url).values()) >= before


def test_four_faults_lose_nothing_and_double_nothing(cluster, gpu_node, server):
    disturbed, calm = server.create_database(), server.create_database()
    command = [
        "smartcal",
        "build",
        "texts.parquet",
        "tables",
        *GRID,
        "--writers=4",
        "--address",
        cluster.address,
    ]
    # Another user holds the GPU, so the torch task is still waiting for it when its node dies.
    hold = "import ray; ray.init('auto'); ray.get(ray.remote(num_gpus=1)(type('Holder', (), {})).options(lifetime='detached', num_cpus=0).remote().__ray_ready__.remote())"  # noqa: E501
    assert cluster.run("python", "-c", hold)[0] == 0
    build = cluster.start(*command, SMARTCAL_KB=disturbed)

    def counts():
        assert build.poll() is None, build.log.read_text()
        return evaluations_by_dataset(server, disturbed)

    def wait_for_the_tables_under_way():
        started = wait_for(lambda: set(counts()) - {"texts"}, "the build to start")
        wait_for(lambda: {n for name, n in counts().items() if name in started} == {2 * SETTINGS}, "results")

    wait_for_the_tables_under_way()
    busy = wait_for(lambda: descendants(gpu_node.pid, "ray::smartcal_job"), "a busy worker")
    os.kill(busy[0], signal.SIGKILL)
    wait_for_the_tables_under_way()

    # A writer dies in mid-transaction, while it waits for a table that this test holds.
    with closing(psycopg.connect(server.local_url(disturbed.rpartition("/")[2]))) as blocker:
        blocker.cursor().execute("LOCK scores IN SHARE MODE")
        waiting = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'smartcal writer' AND wait_event = 'relation'"  # noqa: E501
        wait_for(lambda: read(server, disturbed, waiting), "a Ray task that writes")
        os.kill(cluster.processes("ray::smartcal_write")[0], signal.SIGKILL)
    wait_for_the_tables_under_way()

    server.stop("immediate")
    wait_for(lambda: "Waiting up to" in build.log.read_text(), "the build to notice the outage")
    server.start()
    wait_for_the_tables_under_way()

    assert counts()["texts"] == 0
    cluster.kill_node(gpu_node)
    wait_for_the_tables_under_way()
    wait_for(lambda: counts()["texts"] == SETTINGS, "the torch task to move to a CPU")

    os.kill(children(build.pid)[0], signal.SIGKILL)
    build.wait()
    assert PASSWORD not in build.log.read_text()
    running = "SELECT 1 FROM pg_stat_activity WHERE application_name LIKE 'smartcal%' AND state <> 'idle'"
    wait_for(lambda: not cluster.processes("ray::smartcal"), "the orphaned tasks to end")
    wait_for(lambda: not read(server, disturbed, running), "their transactions to end")
    left = evaluations_by_dataset(server, disturbed)

    # Every table up to one that the build had not come to, whether it was stored, in flight or unread.
    last = max(int(name[1:]) for name in left if name != "texts")
    names = ["texts", *(f"t{number:04}" for number in range(last + 2))]
    only = ["--only", ",".join(names)]
    # One after the other: two builds that share a CPU would keep replacing each other's worker.
    reruns = [cluster.run(*command, *only, SMARTCAL_KB=url) for url in (disturbed, calm)]
    assert [status for status, _ in reruns] == [0, 0], reruns
    assert f"{sum(left.values()):,} already done, 0 failures" in reruns[0][1]

    key = "dataset, classifier, seed, variant, n_calibration, calibrator, params, split, metric"
    got, expected = (
        pd.DataFrame(read(server, url, f"SELECT {key}, value FROM results ORDER BY {key}"))
        for url in (disturbed, calm)
    )
    assert expected[0].nunique() == len(names)
    pd.testing.assert_frame_equal(got, expected, rtol=1e-6, atol=1e-9)
    assert read(server, disturbed, "SELECT count(*) FROM failures") == [(0,)]
    statuses = "SELECT status FROM builds ORDER BY started_at"
    wait_for(
        lambda: read(server, disturbed, statuses) == [("lost",), ("finished",)], "the build to lapse", 60
    )


def test_a_node_with_another_version_is_refused_by_name(cluster, server):
    other = cluster.folder / "other" / "smartcal_platform-0.0.1.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: smartcal-platform\nVersion: 0.0.1\n")
    node = cluster.add_node(
        PYTHONPATH=os.pathsep.join(filter(None, [str(other.parent), os.getenv("PYTHONPATH")]))
    )
    url = server.create_database()
    job = submit(cluster, "--", "smartcal", "build", "sklearn:iris", *GRID, kb_option(url))
    status = job.wait(900)
    cluster.kill_node(node)
    assert status != 0
    assert re.search(
        rf"error: The node \S+/\w{{8}} \({WORKER}\) has 0\.0\.1 of smartcal", job.log.read_text()
    )
    assert read(server, url, "SELECT count(*) FROM tasks") == [(0,)]
