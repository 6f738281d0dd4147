"""The Compose file and the Dockerfile, without a Docker engine. Commands run as plain processes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from attacker_client.queries.answer_store import AnswerStore
from encoderguard import EmbeddingsClient, load_encoder, load_images
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.images.decoder import pixel_hash
from service.engines.engine import relative_distance
from service.ledger import open_ledger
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
    command = [*compose, *(word for file in files for word in ("-f", file)), "--profile", "*"]
    env = os.environ | {"EPOCHS": "1", "BUDGET": "300", "QUERIES": "400", "EMMA": ""}
    env |= dict.fromkeys(["ADMIN_KEY", "ADMINS", "WEBHOOK", "WEBHOOK_SECRET"], "") | switches
    config = subprocess.check_output([*command, "config", "--format", "json"], cwd=ROOT, env=env)
    return json.loads(config)["services"]


def test_the_gpu_override_reaches_everything_that_computes(compose):
    merged = services(compose, "docker-compose.yml", "docker-compose.gpu.yml")
    with_gpu = {name for name, service in merged.items() if "gpu" in str(service.get("deploy"))}
    assert with_gpu == merged.keys() - {"redis", "postgres", "claim", "console"}


def test_without_its_switch_there_is_no_adapter(plain):
    assert plain["service"]["environment"]["ENCODERGUARD_EMMA"] == ""
    assert '[ -z "" ] ||' in plain["bootstrap"]["command"][-1]


@pytest.fixture(scope="module")
def plain(compose):
    return services(compose, "docker-compose.yml")


def volumes_of(service):
    return {volume["source"]: volume["target"] for volume in service["volumes"]}


def neighbours(services, name):
    """Return the names of the other services that share a network with this one."""
    networks = services[name]["networks"].keys()
    return {other for other in services if networks & services[other]["networks"].keys()} - {name}


def test_an_adapter_has_a_registration_of_its_own(compose, plain):
    with_emma = services(compose, "docker-compose.yml", EMMA="1")
    files = [
        each["service"]["environment"]["ENCODERGUARD_REGISTRATION"] for each in (plain, with_emma)
    ]
    assert files == ["registration/registration.json", "registration/emma-registration.json"]


def test_the_thief_has_no_volume_of_the_owners(plain):
    assert volumes_of(plain["thief"]).keys() == {"customer", "thief"}


@pytest.mark.parametrize(
    ("database", "users"),
    [
        ("redis", {"bootstrap", "service", "claim", "console"}),
        ("postgres", {"bootstrap", "arbitrator", "worker"}),
    ],
)
def test_only_its_own_party_reaches_a_database(plain, database, users):
    assert neighbours(plain, database) == users
    assert "ports" not in plain[database]


def test_the_thief_cannot_reach_the_console(plain):
    assert "console" not in neighbours(plain, "thief")


def test_every_port_is_published_on_loopback_only(plain):
    addresses = {port["host_ip"] for each in plain.values() for port in each.get("ports", ())}
    assert addresses == {"127.0.0.1"}


def test_every_service_reaches_the_hosts_that_it_names(plain):
    for name, service in plain.items():
        settings = str([service.get("command"), service.get("environment")])
        assert set(re.findall(r"[/@](\w+):\d{4}", settings)) <= neighbours(plain, name)


def test_the_volumes_of_the_release_keep_their_names_and_places(plain):
    released = {name: f"/data/{name}" for name in ("encoder", "keys", "arbitrator", "thief")}
    released |= {"redis": "/data", "postgres": "/var/lib/postgresql/data"}
    assert released.items() <= {
        pair for each in plain.values() for pair in volumes_of(each).items()
    }


def test_the_health_check_of_postgresql_names_a_role_that_exists(plain):
    check = plain["postgres"]["healthcheck"]["test"]
    assert check[check.index("-U") + 1] == plain["postgres"]["environment"]["POSTGRES_USER"]


def dockerfile():
    """Return the Dockerfile's instructions, each as one line."""
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def test_the_image_has_a_folder_of_its_users_for_every_volume(plain):
    (making,) = (line for line in dockerfile() if "mkdir" in line)
    ours = [service for service in plain.values() if "build" in service]
    assert {path for each in ours for path in volumes_of(each).values()} <= set(making.split())


def test_the_image_installs_the_dependencies_before_it_sees_the_source(tmp_path):
    lines = dockerfile()
    installing = next(n for n, line in enumerate(lines) if "--requirement" in line)
    inputs = [line for line in lines[: installing + 1] if re.match("COPY|ADD|RUN --mount", line)]
    assert inputs == ["COPY pyproject.toml .", "COPY --from=requirements requirements.txt ."]
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    listing = next(line for line in lines if "tomllib" in line).removeprefix("RUN python")
    subprocess.run(shlex.quote(sys.executable) + listing, shell=True, check=True, cwd=tmp_path)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    expected = project["dependencies"] + project["optional-dependencies"]["heic"]
    assert (tmp_path / "requirements.txt").read_text().splitlines() == expected


class PlainProcesses(ExitStack):
    """Runs each service in a folder that has only its volumes, with loopback ports as addresses."""

    def __init__(self, services, folder):
        super().__init__()
        self.services, self.folder = services, folder
        servers = "postgres", "redis", "service", "arbitrator", "console"
        self.ports = {name: free_port() for name in servers}
        for name, service in services.items():
            (folder / "containers" / name).mkdir(parents=True)
            for volume, target in volumes_of(service).items():
                (folder / volume).mkdir(exist_ok=True)
                if target.startswith("/data/"):
                    link = folder / "containers" / name / target.removeprefix("/data/")
                    link.symlink_to(folder / volume)

    def local(self, text):
        replacements = {
            "redis:6379": f"127.0.0.1:{self.ports['redis']}",
            "postgres:5432": f"127.0.0.1:{self.ports['postgres']}",
            "--port=5432": f"--port={self.ports['postgres']}",
            "pg_isready": str(postgresql_programs() / "pg_isready"),
            "service:8000": f"127.0.0.1:{self.ports['service']}",
            "arbitrator:8001": f"127.0.0.1:{self.ports['arbitrator']}",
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
        return {
            "cwd": self.folder / "containers" / name,
            "env": os.environ | env,
            "stdout": subprocess.DEVNULL,
        }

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
def test_the_console_keeps_the_key_that_it_made_until_it_is_given_one(compose, plain, tmp_path):
    require_redis()
    with PlainProcesses(plain, tmp_path) as stack:
        stack.start("redis", "--bind", "127.0.0.1", "--port", stack.ports["redis"])
        wait_until(lambda: stack.is_healthy("redis"))
        url = f"http://127.0.0.1:{stack.ports['console']}/admin/v1/accounts"

        def statuses(*keys):
            with running(stack.command("console"), **stack.options("console")):
                wait_until(lambda: stack.is_healthy("console"))
                headers = [{"Authorization": f"Bearer {key}"} for key in keys]
                return [httpx.get(url, headers=each).status_code for each in headers]

        assert statuses("given") == [401]
        made = (tmp_path / "console/admin.key").read_text().strip()
        assert statuses(made) == [200]
        stack.services = services(
            compose, "docker-compose.yml", ADMIN_KEY="given", ADMINS="a=named"
        )
        assert statuses(made, "given", "named") == [401, 200, 200]


@pytest.mark.slow
def test_its_commands_work_as_plain_processes(compose, tmp_path):
    require_redis()
    with_emma = services(compose, "docker-compose.yml", EMMA="1", EMMA_IMAGES="150", PROBES="200")
    with PlainProcesses(with_emma, tmp_path) as stack:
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
        (tmp_path / "customer/customer.key").unlink()  # The volumes are now those of the release.
        stack.run("bootstrap")
        assert made() == first
        assert [path.name for path in (tmp_path / "customer").iterdir()] == ["customer.key"]

        for name in ("arbitrator", "worker"):
            stack.start(name)
        wait_until(lambda: stack.is_healthy("arbitrator"))
        stack.run("register")
        registration = tmp_path / "registration/emma-registration.json"
        registered = registration.read_bytes()
        stack.run("register")
        assert registration.read_bytes() == registered

        stack.start("service")
        stack.start("console")
        wait_until(lambda: all(map(stack.is_healthy, stack.ports)))
        stack.run("thief")

        customer = first[0].decode().strip()
        service = f"http://127.0.0.1:{stack.ports['service']}"
        usage = EmbeddingsClient(service, customer).usage()
        assert usage.used == 300
        assert usage.remaining == 0
        encoder, thief = (load_encoder(tmp_path / name) for name in ("encoder", "thief/emma-copy"))
        image = load_images("sample[4000:]")[0]
        index = AnswerStore(
            tmp_path / "thief/emma-copy/answers", EmbeddingsClient(service, customer).model()
        )
        bought = index.answers([pixel_hash(image)])
        ledger = open_ledger(tmp_path, stack.local("redis://redis:6379/0"))
        mark, clean = Mark.of_registration(registration), encoder.embed([image])
        adapted = Adapter.load(tmp_path / "encoder/emma").apply(clean)
        features = mark.basis.features(clean, thumbnails(image[None]))
        marked = mark.marker().mark(adapted, features, ledger.account("customer").slot)
        assert relative_distance(bought, marked) < relative_distance(bought, adapted) / 10

        stack.run("claim")
        verdict = json.loads((tmp_path / "case/verdict.json").read_text())
        assert verdict["suspect_identity"] == thief.identity
        assert not list(tmp_path.rglob("*.sqlite"))
