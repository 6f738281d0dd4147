"""The Compose file, without a Docker engine: its validity, and its commands as plain processes."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from arbitrator.client import ArbitratorClient
from attacker_client.queries.answer_store import AnswerStore
from encoderguard import EmbeddingsClient, load_encoder, load_images
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.images.decoder import pixel_hash
from encoderguard.progress import silent
from service.engines.engine import relative_distance
from tests.harness.processes import (
    free_port,
    postgresql_programs,
    postgresql_server,
    require_redis,
    running,
    unavailable,
    wait_until,
)

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run(
                [*command, "version", "--short"], capture_output=True, text=True
            )
            if version.returncode == 0 and not version.stdout.startswith("1."):
                return command
    return unavailable("Docker Compose 2 or later is not installed.")


def services(compose, *files, **switches):
    command = [*compose, *(word for file in files for word in ("-f", file)), "--profile", "thief"]
    env = os.environ | {"EPOCHS": "1", "BUDGET": "300", "QUERIES": "400", "EMMA": ""} | switches
    config = subprocess.check_output([*command, "config", "--format", "json"], cwd=ROOT, env=env)
    return json.loads(config)["services"]


def test_the_gpu_override_reaches_everything_that_computes(compose):
    merged = services(compose, "docker-compose.yml", "docker-compose.gpu.yml")
    with_gpu = {name for name, service in merged.items() if "gpu" in str(service.get("deploy"))}
    assert with_gpu == merged.keys() - {"redis", "postgres"}


def test_without_its_switch_there_is_no_adapter(compose):
    plain = services(compose, "docker-compose.yml")
    assert plain["service"]["environment"]["ENCODERGUARD_EMMA"] == ""
    assert '[ -z "" ] ||' in plain["bootstrap"]["command"][-1]


class PlainProcesses(ExitStack):
    """Runs services in one folder, with loopback ports for the containers' addresses."""

    def __init__(self, services, folder):
        super().__init__()
        self.services, self.folder = services, folder
        self.ports = {name: free_port() for name in ("postgres", "redis", "service", "arbitrator")}

    def local(self, text):
        replacements = {
            "redis:6379": f"127.0.0.1:{self.ports['redis']}",
            "postgres:5432": f"127.0.0.1:{self.ports['postgres']}",
            "--port=5432": f"--port={self.ports['postgres']}",
            "pg_isready": str(postgresql_programs() / "pg_isready"),
            "service:8000": f"127.0.0.1:{self.ports['service']}",
            "0.0.0.0": "127.0.0.1",
            "redis-cli": f"redis-cli -p {self.ports['redis']}",
            "$$": "$",
        }
        for old, new in replacements.items():
            text = text.replace(old, new)
        return text

    def options(self, name):
        env = {k: self.local(v) for k, v in self.services[name].get("environment", {}).items()}
        if "ENCODERGUARD_PORT" in env:
            assert env["ENCODERGUARD_PORT"] == str(self.services[name]["ports"][0]["target"])
            env["ENCODERGUARD_PORT"] = str(self.ports[name])
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return {"cwd": self.folder, "env": os.environ | env, "stdout": subprocess.DEVNULL}

    def command(self, name):
        return [self.local(word) for word in self.services[name]["command"]]

    def run(self, name):
        subprocess.run(self.command(name), check=True, timeout=300, **self.options(name))

    def start(self, name, *extra):
        self.enter_context(running([*self.command(name), *extra], **self.options(name)))

    def is_healthy(self, name):
        kind, *check = map(self.local, self.services[name]["healthcheck"]["test"])
        options = self.options(name) | {"shell": kind == "CMD-SHELL", "stderr": subprocess.DEVNULL}
        return subprocess.run(check, **options).returncode == 0


@pytest.mark.slow
def test_its_commands_work_as_plain_processes(compose, tmp_path):
    require_redis()
    with_emma = services(compose, "docker-compose.yml", EMMA="1", EMMA_IMAGES="150")
    with PlainProcesses(with_emma, tmp_path) as stack:
        for name in stack.services.keys() - {"postgres"}:
            for volume in stack.services[name]["volumes"]:
                (tmp_path / Path(volume["target"]).relative_to("/data")).mkdir(exist_ok=True)
        assert not any(map(stack.is_healthy, stack.ports))
        stack.start("redis", "--bind", "127.0.0.1", "--port", stack.ports["redis"])
        image = stack.services["postgres"]["environment"]
        settings = [image[f"POSTGRES_{name}"] for name in ("USER", "PASSWORD", "DB")]
        stack.enter_context(postgresql_server(*settings, port=stack.ports["postgres"]))
        wait_until(lambda: stack.is_healthy("redis"))

        def made():
            files = ("keys/customer.key", "keys/owner.key", "encoder/model.safetensors")
            files += ("encoder/emma/adapter.json",)
            return [(tmp_path / file).read_bytes() for file in files]

        stack.run("bootstrap")
        first = made()
        stack.run("bootstrap")
        assert made() == first

        for name in ("service", "arbitrator", "worker"):
            stack.start(name)
        wait_until(lambda: all(map(stack.is_healthy, stack.ports)))
        stack.run("thief")

        customer, owner = (key.decode().strip() for key in first[:2])
        service = f"http://127.0.0.1:{stack.ports['service']}"
        usage = EmbeddingsClient(service, customer).usage()
        assert usage.used == 300
        assert usage.remaining == 0
        encoder, thief = (load_encoder(tmp_path / name) for name in ("encoder", "thief"))
        image = load_images("sample[4000:]")[0]
        index = AnswerStore(tmp_path / "thief/answers", EmbeddingsClient(service, customer).model())
        adapted = Adapter.load(tmp_path / "encoder/emma").apply(encoder.embed([image]))
        bought = index.answers([pixel_hash(image)])
        assert (
            relative_distance(bought, adapted)
            < relative_distance(bought, encoder.embed([image])) / 10
        )
        client = ArbitratorClient(f"http://127.0.0.1:{stack.ports['arbitrator']}", owner)
        registration = client.register(encoder, None, 0.01, probes=load_images("sample[:50]"))
        assert client.claim(registration, thief, silent).suspect_identity == thief.identity
        assert not list(tmp_path.rglob("*.sqlite"))
