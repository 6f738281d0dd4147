"""One victim, registered at a real arbitrator and served by a real service."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from arbitrator.client import ArbitratorClient
from arbitrator.registry import Registry
from attacker_client.theft import steal
from benchmarks.cast import kept, secret_of, thief_schedule
from encoderguard import EmbeddingsClient, Encoder, ImageSet, Schedule, load_encoder
from encoderguard.files import write_atomically
from encoderguard.progress import silent
from encoderguard.seeds import derive_seed
from service.ledger import open_ledger
from workbench.children import Children
from workbench.registering import RegistrationFile

ACCOUNTS = 20
_PER_REQUEST = 200


class Market:
    """Whatever it makes or measures is kept in `folder`, so a run goes on where it stopped."""

    def __init__(
        self, victim: Path, owned: ImageSet, seed: int, folder: Path, children: Children
    ) -> None:
        self.victim, self.seed, self.folder = victim, seed, folder
        self._owned, self._children = owned, children
        self._ledger = open_ledger(folder / "service")
        for slot in range(len(self._ledger.accounts()), ACCOUNTS):
            self._ledger.create(f"account {slot}")
        drawn = np.random.default_rng(derive_seed(seed, "accounts")).permutation(ACCOUNTS)
        self.thieves = drawn[:4].tolist()

    def _start(self, name: str, *command: object) -> str:
        options = ["--port", 0, "--state", self.folder / name]
        return self._children.start(name, [*command, *options], silent).report()["url"]

    @cached_property
    def _party(self) -> tuple[str, str]:
        state = self.folder / "arbitrator"
        if not state.exists():
            secret_of("arbitrator", self.folder.name, self.seed).install(state)
            Registry(state).create_party("owner")
        return self._start("arbitrator", "arbitrator", "serve"), Registry(state).rotate_key("owner")

    @cached_property
    def registration(self) -> RegistrationFile:
        if not (path := self.folder / "registration.json").exists():
            url, key = self._party
            np.save(data := self.folder / "owned.npy", np.stack(list(self._owned)))
            command = ["register", self.victim, "--data", data, "--url", url, "--out", path]
            self._children.start("register", command, silent, key=key).report()
        return RegistrationFile.read(path)

    @cached_property
    def _service(self) -> str:
        assert self.registration.mark
        marked = ["--registration", self.folder / "registration.json", "--engine", "torch"]
        return self._start("service", "serve", "--encoder", self.victim, *marked)

    def _client(self, slot: int) -> EmbeddingsClient:
        return EmbeddingsClient(self._service, self._ledger.rotate(f"account {slot}"))

    def buy(self, name: str, images: ImageSet, slot: int) -> np.ndarray:
        if not (path := self.folder / f"answers-{name}.npy").exists():
            pixels = np.stack(list(images))
            with self._client(slot) as client:
                parts = np.array_split(pixels, -(-len(pixels) // _PER_REQUEST))
                np.save(path, np.concatenate([client.embed(part) for part in parts]))
        return np.load(path)

    def steal(
        self, name: str, images: ImageSet, attack: str = "mse", schedule: Schedule | None = None
    ) -> Encoder:
        """`steal` itself, from the first thief's account."""
        if not (self.folder / name / "encoder.json").exists():
            with self._client(self.thieves[0]) as client:
                steal(
                    client,
                    images,
                    self.folder / name,
                    budget=len(images),
                    attack=attack,
                    architecture="tiny",
                    input_size=None,
                    schedule=schedule or thief_schedule(len(images)),
                    seed=derive_seed(self.seed, name),
                    device="auto",
                    force=False,
                    progress=silent,
                )
        return load_encoder(self.folder / name)

    def kept(self, name: str, make: Callable[[], Encoder]) -> Encoder:
        return kept(self.folder / name, make)

    def record(self, name: str, measure: Callable[[], dict]) -> dict:
        path = self.folder / "results.json"
        results = json.loads(path.read_text()) if path.exists() else {}
        if name not in results:
            results[name] = measure()
            write_atomically(path, json.dumps(results, indent=2).encode())
        return results[name]

    def claim(self, suspect: Encoder, thieves: int) -> dict:
        with ArbitratorClient(*self._party) as arbitrator:
            verdict = arbitrator.claim(self.registration, suspect, silent)
        guilty = set(self.thieves[:thieves])
        return {
            "log10_p": verdict.log10_p,
            "readings": {name: s.log10_p for name, s in verdict.fingerprint.readings.items()},
            "thieves": thieves,
            "named": [each.log10_p for each in verdict.traced if each.slot in guilty],
            "innocents_named": sum(each.slot not in guilty for each in verdict.traced),
            "claim": verdict.claim,
        }
