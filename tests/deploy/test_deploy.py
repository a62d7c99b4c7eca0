"""What can be checked of deploy/ without a container engine."""

import os
import re
import subprocess
import tomllib
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import psycopg
import pytest
import typer
import yaml

import smartcal
from smartcal.cli._app import build_app
from smartcal.cli._kb_report import describe
from smartcal_kb import Store, pack_arrays
from tests.support.records import scored, task_records

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
RAY_JOB = yaml.safe_load((DEPLOY / "kubernetes" / "rayjob.yaml").read_text())["spec"]
DEPLOYMENT, _, MIGRATION = yaml.safe_load_all((DEPLOY / "kubernetes" / "service.yaml").read_text())
CLUSTER = RAY_JOB["rayClusterSpec"]
PODS = [
    group["template"]["spec"]
    for group in (
        DEPLOYMENT["spec"],
        MIGRATION["spec"],
        CLUSTER["headGroupSpec"],
        *CLUSTER["workerGroupSpecs"],
        {"template": RAY_JOB["submitterPodTemplate"]},
    )
]
CONTAINERS = [container for pod in PODS for container in pod["containers"]]


@pytest.fixture
def secrets(tmp_path):
    subprocess.run([DEPLOY / "make-secrets.sh", tmp_path / "secrets"], check=True)
    return tmp_path / "secrets"


def test_secrets_are_made_once_and_reach_the_command(secrets):
    values = {path.name: path.read_text() for path in secrets.iterdir()}
    assert values.keys() == COMPOSE["secrets"].keys()
    assert len({value for value in values.values() if len(value) == 48}) == len(values)
    assert secrets.stat().st_mode & 0o077 == 0
    subprocess.run([DEPLOY / "make-secrets.sh", secrets], check=True)
    files = {
        "PGPASSWORD_FILE": secrets / "smartcal_password",
        "SMARTCAL_TOKEN_FILE": secrets / "service_token",
    }
    command = [DEPLOY / "with-secrets.sh", "printenv", "PGPASSWORD", "SMARTCAL_TOKEN"]
    printed = subprocess.check_output(command, env=os.environ | files, text=True)
    assert printed.split() == [values["smartcal_password"], values["service_token"]]


def test_compose_gives_each_service_exactly_the_secrets_that_it_reads():
    for service in COMPOSE["services"].values():
        assert set(re.findall(r"/run/secrets/(\w+)", str(service["environment"]))) == set(service["secrets"])
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for source in re.findall(r"'(\./[^:]+):", str(service.get("volumes"))):
            assert (DEPLOY / source).is_file()


def test_pods_meet_the_restricted_policy_and_hold_no_secret_in_the_open():
    [user] = re.findall(r"^USER (\d+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    confined = {"runAsNonRoot": True, "runAsUser": int(user), "seccompProfile": {"type": "RuntimeDefault"}}
    for pod in PODS:
        assert pod["securityContext"] == confined
        assert not pod.keys() & {"hostNetwork", "hostPID", "hostIPC", "volumes"}
    for container in CONTAINERS:
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        }
    assert RAY_JOB["submitterPodTemplate"]["spec"]["restartPolicy"] == "Never"  # a Job refuses the default
    assert all("valueFrom" in variable for container in CONTAINERS for variable in container.get("env", []))


def test_the_ray_job_needs_no_gpu_to_start_and_has_a_deadline():
    required = [group for group in CLUSTER["workerGroupSpecs"] if group["replicas"] or group["minReplicas"]]
    assert required
    assert "nvidia.com/gpu" not in str([CLUSTER["headGroupSpec"], *required])
    assert RAY_JOB["activeDeadlineSeconds"] > 0


def test_no_init_container_makes_a_pod_wait_for_the_database():
    assert not any("initContainers" in pod for pod in PODS)


def test_rays_object_store_fits_into_composes_shared_memory():
    nodes = [service for service in COMPOSE["services"].values() if service.get("command", [""])[0] == "ray"]
    assert len(nodes) == 2
    for node in nodes:
        [size] = re.findall(r"--object-store-memory=(\d+)", " ".join(node["command"]))
        assert 0.5 < int(size) / (int(node["shm_size"].removesuffix("gb")) * 2**30) < 0.95


def test_the_image_copies_files_that_exist_and_are_not_ignored():
    copies = re.findall(
        r"^COPY (?!--from)(?:--\S+ )?(.+) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE
    )
    sources = set(" ".join(copies).split())
    assert sources == set(
        re.findall(r"^!(.+)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    )
    assert [source for source in sources if not (ROOT / source).exists()] == []


def test_no_install_brings_an_xgboost_that_would_overwrite_files():
    """Its two builds own the same folder, and the larger one's NCCL breaks a CUDA torch."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "xgboost" not in str([project["dependencies"], project["optional-dependencies"]["torch"]])
    assert re.findall(r"pip install .* (xgboost\S*)", (DEPLOY / "Dockerfile").read_text()) == ["xgboost-cpu"]
    assert "nvidia-nccl-cu12" not in (ROOT / "constraints.txt").read_text()


def test_versions_and_commands_match_the_code():
    assert {container["image"] for container in CONTAINERS} == {
        f"smartcal:{smartcal.__version__.partition('.dev')[0]}"
    }
    assert COMPOSE["x-smartcal"]["image"] == CONTAINERS[0]["image"]
    assert CLUSTER["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    lines = [service.get("command") for service in COMPOSE["services"].values()]
    lines += [RAY_JOB["entrypoint"].split(), *(container.get("args") for container in CONTAINERS)]
    ours = [line[1:] for line in lines if line and line[0] == "smartcal"]
    assert len(ours) == 5
    for words in ours:
        command = typer.main.get_command(build_app())
        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        command.make_context(command.name, words)  # raises on an unknown option


@pytest.fixture(params=["SUPERUSER", "CREATEROLE CREATEDB", "CREATEROLE CREATEDB NOINHERIT"])
def administrator(request, postgres):
    """The URL of an administrator, without a database. Managed servers have no superuser."""
    with closing(psycopg.connect(postgres.url("postgres"))) as connection:
        connection.autocommit = True
        execute = connection.cursor().execute
        execute(f"CREATE ROLE administrator LOGIN PASSWORD 'throwaway' {request.param}")
        yield f"postgresql://administrator:throwaway@127.0.0.1:{postgres.port}"
        execute("DROP DATABASE IF EXISTS smartcal WITH (FORCE)")
        execute("DROP ROLE IF EXISTS analyst, smartcal, administrator")


def test_an_analyst_reads_results_and_nothing_else(postgres, administrator, secrets, tmp_path):
    def psql(database, script, folder=secrets):
        files = {
            f"{role.upper()}_PASSWORD_FILE": folder / f"{role}_password" for role in ("smartcal", "analyst")
        }
        command = [postgres.binaries / "psql", f"{administrator}/{database}", "--file", script]
        done = subprocess.run(command, env=os.environ | files, cwd=DEPLOY / "postgres", capture_output=True)
        print(done.stderr.decode())
        done.check_returncode()
        assert b"WARNING" not in done.stderr  # as when a GRANT or a REVOKE has no effect

    def url(role):
        password = (secrets / f"{role}_password").read_text()
        return f"postgresql://{role}:{password}@127.0.0.1:{postgres.port}/smartcal"

    with pytest.raises(subprocess.CalledProcessError):
        psql("postgres", "database.sql", tmp_path / "absent")
    psql("postgres", "database.sql")
    with Store(url("smartcal")) as owner:
        owner.write([*task_records(predictions=pack_arrays({"y": [1]})), scored("beta", brier=0.1)])
    for _ in range(2):
        psql("smartcal", "analyst.sql")
        psql("postgres", "database.sql")
    with pytest.raises(subprocess.CalledProcessError):  # and the password stays
        psql("smartcal", "analyst.sql", tmp_path / "absent")
    with Store(url("analyst")) as analyst, Store(tmp_path / "copy.db") as copy:
        analyst.export_snapshot(tmp_path / "scores.parquet", compact=True)
        assert copy.import_snapshot(tmp_path / "scores.parquet") == 1
        views = analyst.query("SELECT viewname FROM pg_views WHERE schemaname = 'public'").rows
        counts = {view: len(analyst.query(f"SELECT * FROM {view}").rows) for (view,) in views}
        assert (counts["results"], counts["winners"], counts["best_settings"]) == (2, 1, 1)
        assert "“beta” ranks best" in describe(analyst, "brier")[0].title
        assert analyst.status()["tasks_with_predictions"] == 1
    with closing(psycopg.connect(url("analyst"))) as connection:
        connection.autocommit = True
        for sql in [
            "DELETE FROM scores",
            "CREATE TABLE notes (x INTEGER)",
            "SELECT arrays FROM predictions",
            "SELECT arrays FROM prediction_parts",
            "SELECT upload FROM jobs",
            "SELECT content FROM upload_parts",
        ]:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.cursor().execute(sql)
