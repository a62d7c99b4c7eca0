"""A private network and process namespace with no way out, and a Ray cluster inside one."""

import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.postgres import skip_or_fail

BIN = Path(sys.executable).parent
HEAD, WORKER, PEER = "10.77.0.1", "10.77.0.2", "10.77.0.254"
_UNSHARE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
_IDLE = "while :; do sleep 1000 & wait; done"  # as the first process, it also reaps orphans


def wait_for(condition, what, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)
    return value


def children(pid):
    found = []
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        try:
            found += map(int, (thread / "children").read_text().split())
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found


def descendants(pid, title):
    """The processes below ``pid`` whose command line starts with ``title``."""
    found = []
    for child in children(pid):
        try:
            if Path(f"/proc/{child}/cmdline").read_bytes().startswith(title.encode()):
                found.append(child)
        except (FileNotFoundError, ProcessLookupError):
            continue
        found += descendants(child, title)
    return found


class Namespace:
    """Everything started in it ends with it. Its one cable leads to an unplugged end of its own."""

    def __enter__(self):
        tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
        if not tools or subprocess.run([*_UNSHARE, "--net", "true"], capture_output=True).returncode:
            skip_or_fail("network namespaces are not allowed here (they need Linux, root, unshare and ip)")
        self._process = subprocess.Popen([*_UNSHARE, "--net", "sh", "-c", f"echo; {_IDLE}"], stdout=-1)
        self._process.stdout.readline()
        (self.pid,) = children(self._process.pid)
        self.enter = ["nsenter", "-t", str(self.pid), "--net", "--pid", "--mount"]
        script = f"""
            echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6 || true
            ip link set lo up
            ip link add cable type veth peer name end
            ip addr add {HEAD}/24 dev cable
            ip addr add {WORKER}/24 dev cable
            ip link set cable up
            ip link set end up
            ip route add default via {PEER}
        """
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)
        return self

    def __exit__(self, *_):
        os.kill(self.pid, signal.SIGKILL)
        self._process.communicate()

    def packets_sent(self):
        """How many packets were bound for anywhere but this namespace."""
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[10]) for line in lines if line.split()[0] == "cable:")

    def listening(self):
        """The addresses, in the kernel's hexadecimal, on which TCP sockets listen."""
        tables = [Path(f"/proc/{self.pid}/net/{name}") for name in ("tcp", "tcp6")]
        rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()]
        return {row[1].partition(":")[0] for row in rows if row[3] == "0A"}


class Cluster:
    """A Ray head with one CPU. Worker nodes have processes of their own, and cannot see ``data``."""

    address = f"{HEAD}:6379"

    def __init__(self, namespace, **env):
        self.namespace, self._extra_env = namespace, env

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="sc-", dir="/tmp"))  # short, for Ray's socket paths
        self.data = self.folder / "data"
        self.data.mkdir()
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "SMARTCAL_"))
        }
        self.env |= self._extra_env | {
            "HOME": str(self.folder),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "OMP_NUM_THREADS": "1",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
            "RAY_worker_niceness": "0",  # or tests running beside these would starve the workers
            "RAY_agent_register_timeout_ms": "300000",
        }
        self._nodes = []
        head = ["--head", "--disable-usage-stats", f"--node-ip-address={HEAD}", f"--temp-dir={self.folder}"]
        self._start(head)
        return self

    def __exit__(self, *_):
        for node in self._nodes:
            self.kill_node(node)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, *command, **env):
        """Start a command on the head's machine, in the data folder; its output goes to ``.log``."""
        log = Path(tempfile.mkstemp(dir=self.folder, suffix=".log")[1])
        entered = [*self.namespace.enter, "env", "-C", self.data, *command]
        with log.open("w") as stream:
            process = subprocess.Popen(entered, env=self.env | env, stdout=stream, stderr=subprocess.STDOUT)
        process.log = log
        return process

    def run(self, *command, **env):
        process = self.start(*command, **env)
        return process.wait(900), process.log.read_text()

    def processes(self, title):
        """On any node. The head's have passed to the namespace's first process."""
        roots = [self.namespace.pid, *(node.pid for node in self._nodes)]
        return [pid for root in roots for pid in descendants(root, title)]

    def add_node(self, *options, **env):
        ports = 20000 + 1000 * len(self._nodes)
        own = [
            f"--min-worker-port={ports}",
            f"--max-worker-port={ports + 900}",
            "--dashboard-agent-listen-port=0",
        ]
        join = [f"--address={self.address}", f"--node-ip-address={WORKER}", *own, *options]
        return self._start(
            join, [*_UNSHARE, "sh", "-c"], f"mount -t tmpfs none {self.data} && cd / &&", **env
        )

    def _start(self, options, shell=("sh", "-c"), before="", **env):
        start = shlex.join(["ray", "start", "--num-cpus=1", "--object-store-memory=100000000", *options])
        node = self.start(*shell, f"{before} {start} && echo node-is-up && {_IDLE}", **env)
        self._nodes.append(node)
        wait_for(lambda: "node-is-up" in node.log.read_text() or node.poll() is not None, "a Ray node")
        assert node.poll() is None, node.log.read_text()
        return node

    @staticmethod
    def kill_node(node):
        if node.poll() is None:
            for pid in children(node.pid):
                os.kill(pid, signal.SIGKILL)
            node.wait()
