"""An owner's whole path with the real Infinity, by the commands that an owner would type.

It registers an Infinity that serves SigLIP, sells its answers through the gateway, steals a copy,
and has the thief's account named. It then claims against two Infinities as suspects: the
unmarked original, and one that serves a stolen copy. The exit status is 1 if a verdict is wrong.

python -m benchmarks.real_infinity INFINITY_EMB PROBES QUERIES
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import typer

from benchmarks import servers
from benchmarks.clip_folders import replace_image_tower, save_untrained_clip
from encoderguard import load_encoder
from encoderguard.terminal.output import format_p_value

MODEL = "google/siglip-base-patch16-224"
THIEF = "customer-c"


def run(*arguments: object) -> dict[str, Any]:
    """Run a command, and return the JSON that it prints."""
    return dict(
        json.loads(subprocess.check_output([*servers.COMMAND, *map(str, arguments), "--json"]))
    )


@contextmanager
def serving(*arguments: object) -> Iterator[str]:
    """Run one of the servers on a free port, and yield its URL."""
    command = [*servers.COMMAND, *map(str, arguments), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def claim(title: str, *options: object, is_stolen: bool) -> bool:
    """File a claim and print its outcome. Return whether that is the right one."""
    found = run("claim", "registration.json", *options, "--state", "service")
    named = [each["account"] for each in found.get("traced") or []]
    p_value = format_p_value(found["tests"]["fingerprint"]["log10_p"])
    print(f"{title}: {found['verdict']}, p = {p_value}, names {named}", flush=True)
    expected = ("stolen", [THIEF]) if is_stolen else ("inconclusive", [])
    return (found["verdict"], named) == expected and not found.get("match")


@contextmanager
def arbitrator(owner_key: str, suspect: servers.Server) -> Iterator[list[str]]:
    """Run the arbitrator so that it may query one server, and yield the owner's options for it."""
    host = suspect.url.removeprefix("http://")
    with serving("arbitrator", "serve", "--state", "arbitrator", "--suspect-host", host) as url:
        yield ["--url", url, "--key", owner_key]


def as_suspect(server: servers.Server) -> list[object]:
    """Return the arguments that name a running Infinity as a claim's suspect."""
    return [server.target().url, "--suspect-format", "infinity", "--suspect-key", server.key]


def sell_and_steal(upstream: list[object], queries: str, budget: int) -> Path:
    """Run the gateway, steal the bundle `copy`, and return the folder of a second copy.

    Infinity serves images only from two-tower models, so the second copy is a small CLIP.
    """
    keys = {
        name: run("keys", "create", name, "--budget", budget, "--state", "service")["key"]
        for name in (f"customer-{letter}" for letter in "abcde")
    }
    selling = ["--upstream", *upstream, "--registration", "registration.json", "--state", "service"]
    with serving("serve", *selling, "--log-level", "warning") as url:
        theft = ["--url", url, "--key", keys[THIEF], "--queries", queries, "--budget", budget]
        run("steal", *theft, "--out", "copy")
        shutil.copytree("copy/answers", "clip-copy/answers")
        save_untrained_clip(folder := Path("clip").absolute())
        run("steal", *theft, "--arch", folder, "--learning-rate", 0.002, "--out", "clip-copy")
    replace_image_tower(folder, load_encoder("clip-copy"))
    return folder


def walk_through(program: Path, probes: str, queries: str, budget: int) -> bool:
    """Take every step in the current folder, and return whether every verdict was right."""
    key = run("arbitrator", "keys", "create", "owner", "--state", "arbitrator")["key"]
    with servers.infinity(program, MODEL) as original, arbitrator(key, original) as owner:
        upstream: list[object] = [original.target().url, "--upstream-format", "infinity"]
        upstream += ["--upstream-key", original.key]
        run("register", *upstream, "--data", probes, *owner, "--out", "registration.json")
        stolen_clip = sell_and_steal(upstream, queries, budget)
        few = ["--max-queries", 100]  # SigLIP is slow on a CPU.
        outcomes = [
            claim("The uploaded copy", "copy", *owner, is_stolen=True),
            claim(
                "Infinity with the original", *as_suspect(original), *few, *owner, is_stolen=False
            ),
        ]
    with servers.infinity(program, str(stolen_clip)) as rival, arbitrator(key, rival) as owner:
        outcomes.append(claim("Infinity with a copy", *as_suspect(rival), *owner, is_stolen=True))
    return all(outcomes)


def main(infinity_emb: Path, probes: str, queries: str, budget: int = 2000) -> None:
    """Walk through with the owner's images PROBES, and a thief's QUERIES. Give absolute paths."""
    program = infinity_emb.absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        sys.exit(0 if walk_through(program, probes, queries, budget) else 1)


if __name__ == "__main__":
    typer.run(main)
