#!/usr/bin/env python3
"""Has a released gpuwfq write its state and run folders, and keeps them as samples.

usage: unshare --net --pid --fork --mount-proc tests/formats/record.py BINARY FAKES FOLDER

FAKES holds libfake_nvml.so and libfake_cuda.so, and FOLDER holds the policies to apply. The
network namespace keeps the machine's links out of reach, and the PID namespace ends the timers.
"""

import http.server
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BINARY, FAKES, FOLDER = (Path(argument).resolve() for argument in sys.argv[1:])
BOOT_ID = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
SAMPLE_BOOT_ID = "00000000-0000-4000-8000-00000000b007"
CGROUP = "gpuwfq-sample-job"
# The fake NVML kills its caller in place of returning this code.
KILL = 9999

ROW = ["key", "weight", "urgent", "memory_bytes", "memory_millionths", "held_until"]
BOARD = ["key", "uuid_high", "uuid_low", "beat", "clock", "worked", "incumbent", "taken"]
SLOT = ["owner", "beat", "row", "wants_until", "next", "head_ends", "behind", "served", "depth", "memory", "pid"]
ACCOUNT = ["start", "weight", "served", "used", "longest", "longest_at"]


def control_field(offset):
    row, within = divmod(offset, 64)
    return f"row{row}.{ROW[within // 8]}"


def queue_field(offset):
    board, within = divmod(offset, 128 + 64 * 128 + 64 * 1664)
    if within < 128:
        return f"board{board}.{BOARD[within // 8]}"
    if within < 128 + 64 * 128:
        slot, within = divmod(within - 128, 128)
        return f"board{board}.slot{slot}.{SLOT[within // 8]}"
    account, within = divmod(within - 128 - 64 * 128, 1664)
    if within < 64:
        return f"board{board}.account{account}.{ACCOUNT[within // 8]}"
    is_period = (within - 64) % (8 + 192 * 4) == 0
    return f"board{board}.account{account}.delays.{'period' if is_period else 'counts'}"


def as_words(content, field):
    """Lists the words of a shared-memory file that are not zero."""
    lines = [f"size {len(content)}"]
    for index, (word,) in enumerate(struct.iter_unpack("<Q", content)):
        if word:
            lines.append(f"{index * 8} {word} {field(index * 8)}")
    return "\n".join(lines) + "\n"


def pod(number, namespace, name, **metadata):
    address = f"10.42.8.{number}"
    uid = f"0b1c2d3e-0000-4000-8000-{number:012}"
    return {
        "metadata": {"uid": uid, "namespace": namespace, "name": name, "resourceVersion": "1", **metadata},
        "spec": {"nodeName": "node-1", "containers": []},
        "status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]},
    }


class ApiServer(http.server.BaseHTTPRequestHandler):
    """Lists two pods, and never reports a change."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        if "watch=true" in self.path:
            threading.Event().wait()
        pods = [
            pod(2, "serving", "vllm", labels={"app": "vllm"}),
            pod(3, "research", "sweep", annotations={"gpuwfq/class": "batch"}),
        ]
        listing = {"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "1"}, "items": pods}
        self.wfile.write(json.dumps(listing).encode())

    def log_message(self, *_):
        pass


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


class Node:
    """Fresh folders, and two fake H100s."""

    def __init__(self, parent):
        self.root = Path(tempfile.mkdtemp(dir=parent))
        for name in ["lib", "cuda"]:
            (self.root / name).mkdir()
        shutil.copy(FAKES / "libfake_nvml.so", self.root / "lib/libnvidia-ml.so.1")
        shutil.copy(FAKES / "libfake_cuda.so", self.root / "lib/libcuda.so.1")
        (self.root / "lib/libcuda.so").symlink_to("libcuda.so.1")
        board = tomllib.loads((REPOSITORY / "tests/fakes/nvml/boards.toml").read_text())["H100-80GB"]
        uuids = [f"GPU-{index:08x}-aaaa-4000-8000-000000000000" for index in range(2)]
        (self.root / "nvml.json").write_text(json.dumps({"gpus": [{**board, "uuid": uuid} for uuid in uuids]}))
        (self.root / "cuda/devices").write_text(uuids[0] + "\n")
        self.environment = {
            "PATH": os.environ["PATH"],
            "SUDO_USER": "alice",
            "GPUWFQ_STATE_DIR": self.root / "state",
            "GPUWFQ_RUN_DIR": self.root / "run",
            "LD_LIBRARY_PATH": self.root / "lib",
            "FAKE_NVML": self.root / "nvml.json",
            "FAKE_CUDA": self.root / "cuda",
        }

    def start(self, arguments, **options):
        command = [BINARY, *arguments.split()]
        return subprocess.Popen(command, env=self.environment, cwd=FOLDER / "policies", text=True, **options)

    def run(self, arguments, given="", code=0):
        process = self.start(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        output, _ = process.communicate(given)
        assert process.returncode == code, f"{arguments}: exit {process.returncode}"
        return output

    def status(self):
        return json.loads(self.run("status --json"))

    def keep(self, name):
        """Copies both folders, with the clocks' readings and each file's mode."""
        sample = FOLDER / name
        shutil.rmtree(sample, ignore_errors=True)
        paths = sorted(path for folder in ["state", "run"] for path in (self.root / folder).rglob("*"))
        # The shim's folder is left out, since it belongs to one build.
        contents = {path: path.read_bytes() for path in paths if path.is_file() and "shim" not in str(path)}
        manifest = {"monotonic_ns": time.monotonic_ns(), "unix_ms": time.time_ns() // 1_000_000, "modes": {}}
        for path, content in contents.items():
            relative = path.relative_to(self.root)
            manifest["modes"][str(relative)] = f"{path.stat().st_mode & 0o777:o}"
            if path.name == "control.1":
                text = as_words(content, control_field)
            elif path.name == "queue.1":
                text = as_words(content, queue_field)
            else:
                text = content.decode().replace(BOOT_ID, SAMPLE_BOOT_ID)
            (sample / relative).parent.mkdir(parents=True, exist_ok=True)
            (sample / relative).write_text(text)
        (sample / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


def start_agent(node):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), ApiServer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    configuration = {
        "current-context": "sample",
        "clusters": [{"name": "sample", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        "contexts": [{"name": "sample", "context": {"cluster": "sample"}}],
    }
    node.environment["KUBECONFIG"] = node.root / "kubeconfig"
    (node.root / "kubeconfig").write_text(json.dumps(configuration))
    # The policy file is missing, so that the heartbeat has a problem to hold.
    agent = node.start("agent --node-name node-1 --policy missing.toml")
    wait_for(lambda: node.status()["classes"]["batch"]["pods"])
    wait_for(lambda: (node.status()["agent"] or {}).get("kubernetes"))
    return agent


def start_job(node):
    job = node.root / "job.toml"
    job.write_text(f"""
        version = 1
        class = "training"
        code = "{REPOSITORY}/src/experiment/burn.ptx"
        runs = 100000
        buffer.sink.count = 1
        [[kernel]]
        function = "burn"
        grid = 8
        block = 1024
        args = ["sink", "$first_block", {{ u32 = 2000000 }}]
    """)
    launcher = node.start(f"launch {job}")
    wait_for(lambda: node.status()["gpu_shares"][0]["classes"]["training"]["longest_ms"])
    return launcher


def record_busy(node, cgroup):
    node.run("apply first.toml")
    node.run("apply confirmed.toml")
    for latency in [0.2, 0.075]:
        node.run("tune --input -", json.dumps({"inference": {"latency": latency}}))
    node.run("weight set batch=7")
    node.run(f"assign batch --cgroup {cgroup}")
    for _ in range(3):
        node.run("preempt batch --release")
        node.run("preempt batch --for 1h")
    node.run("apply pending.toml --confirm-within 1h")
    node.run("weight set inference=300 --for 2h")
    processes = [start_agent(node), start_job(node)]
    node.keep("busy")
    for process in processes:
        process.kill()
    node.run("restore")
    node.run("remove")


def record_interrupted(node):
    node.run("apply first.toml")
    driver = json.loads((node.root / "nvml.json").read_text())
    driver["failing"] = {"nvmlGpuInstanceCreateComputeInstance": KILL}
    (node.root / "nvml.json").write_text(json.dumps(driver))
    node.run("apply interrupted.toml", code=-9)
    node.keep("interrupted")


def record_expired(node):
    node.run("apply first.toml")
    node.run("apply unconfirmed.toml --confirm-within 1s")
    wait_for(lambda: node.status()["pending"] is None)
    node.keep("expired")


def main():
    assert os.getpid() == 1, __doc__
    links = "link set lo up\nlink add eth0 up type veth peer peer0\nlink set peer0 up\n"
    subprocess.run(["ip", "-batch", "-"], input=links, text=True, check=True)
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    cgroup = Path(next(mount[1] for mount in mounts if mount[2] == "cgroup2")) / CGROUP
    cgroup.mkdir()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            record_busy(Node(scratch), cgroup)
            record_interrupted(Node(scratch))
            record_expired(Node(scratch))
    finally:
        cgroup.rmdir()


main()
