"""One seed's measurements: customers, thieves and the floor."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arbitrator.schemas import DEFAULT_LEVEL
from attacker_client.attacks import copies
from encoderguard.defences.emma.adapter import usable_adapted_embeddings
from encoderguard.defences.owner_sample import OwnerSample
from encoderguard.defences.utility import CustomerTask
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loader import load_encoder
from encoderguard.evaluation import linear_probe, shared_labels
from encoderguard.fingerprint.basis_fit import UnmarkableError
from encoderguard.fingerprint.detection.evidence import Evidence
from encoderguard.fingerprint.detection.key_tests import find_mark
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.readings import take_readings
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.settings import MAX_PROBES, QualityLimits
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed
from encoderguard.storage.records import Frozen
from encoderguard.training.loop import Schedule
from encoderguard.training.simclr import train_simclr
from workbench.audit.local_service import as_sent, buy_answers, open_market
from workbench.audit.plan import Plan, Thief
from workbench.audit.records import Copy, Customers, Floor, Setting
from workbench.audit.thieves import Thieves

PROBED = 5_000
MOST_TESTED = 10_000


class Marking(Frozen):
    mark: Mark | None


@dataclass(frozen=True)
class Images:
    queries: ImageSet
    train: ImageSet
    test: ImageSet


@dataclass(frozen=True)
class Bench:
    encoder: Encoder
    images: Images
    plan: Plan
    seed: int
    progress: Progress

    @cached_property
    def owned(self) -> OwnerSample:
        return OwnerSample.of(self.encoder, self.images.train, self.seed, self.progress)

    @cached_property
    def _probed(self) -> tuple[ImageSet, ImageSet]:
        """What every probe is fitted on, and tested on."""
        train = self.images.train.sample(PROBED, derive_seed(self.seed, "probe"))
        return train, self.images.test.sample(MOST_TESTED, self.seed)

    @cached_property
    def _labels(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return shared_labels(*self._probed)

    @cached_property
    def thieves(self) -> Thieves:
        return Thieves(self.images.queries, self.plan, self.seed, self.progress)

    @cached_property
    def _probes(self) -> tuple[ImageSet, Sample]:
        """The fingerprint's."""
        images, clean = self.owned.images.select(slice(MAX_PROBES)), self.owned.embeddings
        return images, Sample.of(images, clean[:MAX_PROBES], self.encoder.spec.preprocessing)

    def marking(self) -> Marking:
        """As `register` would give by default, with a key that no arbitrator knows."""
        key = hashlib.sha256(f"audit {self.seed}".encode()).hexdigest()
        try:
            draft = FingerprintDraft.fit(
                self.encoder, self.owned.images, QualityLimits(), self.seed, self.progress
            )
            return Marking(mark=draft.mark(key, self.encoder.identity)[0])
        except UnmarkableError:
            return Marking(mark=None)

    def customers(self, mark: Mark | None, setting: Setting) -> Customers:
        train, test = (as_sent(images, self.encoder) for images in self._probed)
        (train_labels, test_labels), (classes, narrow) = self._labels, self._narrow_task()
        with open_market(self.encoder, mark, setting, self.seed) as open_account:
            broad, other = open_account(None), open_account(None)
            answers = buy_answers(broad, train), buy_answers(broad, test)
            narrow_train, narrow_test = (
                buy_answers(other, as_sent(images, self.encoder)) for images in narrow
            )
        clean = (self.encoder.embed(images) for images in (train, test))
        task = CustomerTask(next(clean), train_labels, next(clean), test_labels)
        labels = shared_labels(*narrow)
        return Customers(
            broad=task.utility(*answers),
            narrow_probe=linear_probe(narrow_train, labels[0], narrow_test, labels[1]),
            narrow_classes=classes,
            narrow_queries=sum(map(len, narrow)),
        )

    def _narrow_task(self) -> tuple[list[str], tuple[ImageSet, ImageSet]]:
        """Two classes, with as many images as the thief's if there are so many."""
        train, test = self.images.train, self._probed[1]
        train_labels, test_labels = shared_labels(train, test)
        random = np.random.default_rng(derive_seed(self.seed, "narrow customer"))
        shared, others = np.intersect1d(train_labels, test_labels), np.unique(train_labels)
        classes = list(dict.fromkeys([*random.permutation(shared), *others]))[:2]
        budget = max(self.plan.budgets[-1], 200)
        tested = test.select(np.flatnonzero(np.isin(test_labels, classes)))
        tested = tested.sample(budget // 2, self.seed)
        rows = random.permutation(np.flatnonzero(np.isin(train_labels, classes)))
        firsts = np.unique(train_labels[rows], return_index=True)[1]
        kept = np.union1d(firsts, np.arange(min(len(rows), budget - len(tested))))
        return sorted(map(str, classes)), (train.select(rows[kept]), tested)

    def theft(self, mark: Mark | None, setting: Setting, thief: Thief, budget: int) -> Copy:
        with (
            open_market(self.encoder, mark, setting, self.seed) as open_account,
            self.thieves.stealing(open_account, self.encoder, thief, budget) as theft,
        ):
            copy = load_encoder(theft.out, device=str(self.encoder.device))
        log10_p = self._read_mark(mark, setting, copy) if mark else None
        return Copy(
            probe=self._probe(copy),
            queries=theft.queries,
            distinct_images=theft.distinct_images,
            log10_p=log10_p,
            convicted=None if log10_p is None else log10_p <= math.log10(DEFAULT_LEVEL),
        )

    def _read_mark(self, mark: Mark, setting: Setting, copy: Encoder) -> float:
        """The arbitrator's own test, for a registration without an enrolment."""
        images, probes = self._probes
        adapted = usable_adapted_embeddings(setting.adapter(), probes.embeddings)
        readings = take_readings(
            Evidence.of(mark.basis, probes, copy.embed(images), adapted),
            DetectionSettings().readings,
        )
        return find_mark(readings.common, mark.key, len(probes), DEFAULT_LEVEL).log10_p

    def floor(self, budget: int) -> Floor:
        """SimCLR on the thief's images for as many epochs, or its pretrained start as it is."""
        images, device = self.thieves.queries.select(slice(budget)), str(self.encoder.device)
        if copies.is_pretrained(self.plan.architecture):
            own = load_encoder(self.plan.architecture, device=device)
        else:
            own = train_simclr(
                images,
                Schedule(self.thieves.schedule(budget).epochs),
                architecture=self.plan.architecture,
                seed=self.seed,
                device=device,
                progress=self.progress,
            )
        return Floor(budget=budget, seed=self.seed, probe=self._probe(own))

    def _probe(self, encoder: Encoder) -> float:
        train, test = (encoder.embed(images) for images in self._probed)
        return linear_probe(train, self._labels[0], test, self._labels[1])
