"""The measurements of an encoder: its mark, its fitted defences, its customers and its copies."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arbitrator.schemas import DEFAULT_LEVEL
from attacker_client.attacks import copies
from encoderguard.defences.coverage.calibration import calibrate_grid
from encoderguard.defences.emma.adapter import ADAPTER_FILE, Adapter, usable_adapted_embeddings
from encoderguard.defences.emma.adapter_search import find_adapter
from encoderguard.defences.emma.settings import AdapterSettings
from encoderguard.defences.owner_sample import OwnerSample
from encoderguard.defences.utility import CustomerTask
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loader import load_encoder
from encoderguard.evaluation import probe_accuracy, shared_labels
from encoderguard.fingerprint.basis_fit import UnmarkableError
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.significance import find_mark
from encoderguard.fingerprint.detection.suspect import read_suspect
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.settings import MAX_PROBES, QualityLimits
from encoderguard.images.image_set import ImageSet
from encoderguard.seeds import derive_seed
from encoderguard.storage.records import Frozen
from encoderguard.training.loop import Schedule
from encoderguard.training.simclr import train_simclr
from workbench.audit.defences import ENCODER_EMMA_OPTIONS, ENCODER_STRENGTHS
from workbench.audit.local_service import ask_in_batches, local_service, pixels_to_send
from workbench.audit.measurements.base import MAX_TEST_IMAGES, Measurements
from workbench.audit.plan import Thief
from workbench.audit.records import EncoderCopy, EncoderCustomers, Floor, Setting

MAX_TRAIN_IMAGES = 5_000
"""The most images that a linear probe is fitted on."""


class FittedMark(Frozen):
    """The result of the step that fits the fingerprint."""

    mark: Mark | None
    """The mark that the service adds to its answers, or None if the encoder cannot be marked."""


@dataclass(frozen=True)
class EncoderMeasurements(Measurements):
    """Measures an encoder with one seed. Each public method is the work of one step."""

    read_mark: Callable[[], Mark | None]
    """Reads the mark that the step of `fit_mark` stored."""

    @cached_property
    def _owner_sample(self) -> OwnerSample:
        return OwnerSample.of(self.encoder, self.inputs.train, self.seed, self.inputs.progress)

    @cached_property
    def _task_images(self) -> tuple[ImageSet, ImageSet]:
        """The images that a linear probe of all classes is fitted on, and those that test it."""
        train = self.inputs.train.sample(MAX_TRAIN_IMAGES, derive_seed(self.seed, "probe"))
        return train, self.inputs.test.sample(MAX_TEST_IMAGES, self.seed)

    @cached_property
    def _task_labels(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return shared_labels(*self._task_images)

    @cached_property
    def _fingerprint_probes(self) -> tuple[ImageSet, Sample]:
        """The images on which a copy is tested for the mark, and their clean embeddings."""
        images = self._owner_sample.images.select(slice(MAX_PROBES))
        clean = self._owner_sample.embeddings[:MAX_PROBES]
        return images, Sample.of(images, clean, self.encoder.spec.preprocessing)

    def fit_mark(self) -> FittedMark:
        """Fit the mark that `register` would by default, with a key that no arbitrator knows."""
        key = hashlib.sha256(f"audit {self.seed}".encode()).hexdigest()
        try:
            images, progress = self._owner_sample.images, self.inputs.progress
            draft = FingerprintDraft.fit(self.encoder, images, QualityLimits(), self.seed, progress)
            return FittedMark(mark=draft.mark(key, self.encoder.identity)[0])
        except UnmarkableError:
            return FittedMark(mark=None)

    def fit(self, part: str, max_drop: float, path: Path) -> Setting:
        """Fit one part of a defence, as if it were alone, to cost at most `max_drop` points.

        An adapter is written to the folder `path`, and a coverage grid to `path` plus `.json`.
        """
        name, _, value = part.partition(":")
        if value:
            return Setting.from_part(part)
        sample, plan, progress = self._owner_sample, self.inputs.plan, self.inputs.progress
        if name in ENCODER_EMMA_OPTIONS:
            aim = AdapterSettings(max_drop=max_drop, **ENCODER_EMMA_OPTIONS[name])
            found = find_adapter(sample, aim, plan.effort, self.seed, self.encoder.device, progress)
            found.adapter.write(path / ADAPTER_FILE, mode=0o600)
            return Setting(emma=str(path))
        if name in ENCODER_STRENGTHS:
            halves = slice(len(sample) // 2), slice(len(sample) // 2, None)
            task = CustomerTask.of(sample.embeddings, sample.classes, *halves)
            allows = partial(task.allows, max_drop=max_drop, neighbours=False, margin=0)
            return self._fit_baseline(name, ENCODER_STRENGTHS[name](sample.embeddings), allows)
        path = path.with_suffix(".json")
        calibrate_grid(sample, plan.budgets[-1], self.seed).grid.write(path, mode=0o600)
        return Setting(defences=(f"{name}:{path}",))

    def customers(self, setting: Setting) -> EncoderCustomers:
        """Buy answers as a customer with all classes and as one with two, and score both."""
        train, test = (pixels_to_send(images, self.encoder) for images in self._task_images)
        (train_labels, test_labels), (classes, narrow) = self._task_labels, self._narrow_task()
        with local_service(self.encoder, setting, self.seed, mark=self.read_mark()) as open_account:
            broad_client, narrow_client = open_account(None), open_account(None)
            answers = ask_in_batches(broad_client, train), ask_in_batches(broad_client, test)
            narrow_train, narrow_test = (
                ask_in_batches(narrow_client, pixels_to_send(each, self.encoder)) for each in narrow
            )
        clean_train, clean_test = self.encoder.embed(train), self.encoder.embed(test)
        task = CustomerTask(clean_train, train_labels, clean_test, test_labels)
        labels = shared_labels(*narrow)
        return EncoderCustomers(
            broad=task.utility(*answers),
            narrow_probe=probe_accuracy(narrow_train, labels[0], narrow_test, labels[1]),
            narrow_classes=classes,
            narrow_queries=sum(map(len, narrow)),
        )

    def _narrow_task(self) -> tuple[list[str], tuple[ImageSet, ImageSet]]:
        """Return two random classes, and their training and test images.

        The images are together as many as the thief's, if the classes have so many.
        """
        train, test = self.inputs.train, self._task_images[1]
        train_labels, test_labels = shared_labels(train, test)
        random = np.random.default_rng(derive_seed(self.seed, "narrow customer"))
        shared, others = np.intersect1d(train_labels, test_labels), np.unique(train_labels)
        classes = list(dict.fromkeys([*random.permutation(shared), *others]))[:2]
        budget = max(self.inputs.plan.budgets[-1], 200)
        narrow_test = test.select(np.flatnonzero(np.isin(test_labels, classes)))
        narrow_test = narrow_test.sample(budget // 2, self.seed)
        rows = random.permutation(np.flatnonzero(np.isin(train_labels, classes)))
        first_of_each_class = np.unique(train_labels[rows], return_index=True)[1]
        kept = np.union1d(first_of_each_class, np.arange(min(len(rows), budget - len(narrow_test))))
        return sorted(map(str, classes)), (train.select(rows[kept]), narrow_test)

    def theft(self, setting: Setting, thief: Thief, budget: int) -> EncoderCopy:
        """Steal a copy with `budget` queries, score it by a linear probe, and look for the mark."""
        mark = self.read_mark()
        with (
            local_service(self.encoder, setting, self.seed, mark=mark) as open_account,
            self._steal(open_account, thief, budget) as theft,
        ):
            copy = load_encoder(theft.out, device=str(self.encoder.device))
        log10_p = self._test_for_mark(mark, setting, copy) if mark else None
        return EncoderCopy(
            probe=self._linear_probe(copy),
            queries=theft.queries,
            distinct_images=theft.distinct_images,
            log10_p=log10_p,
            convicted=None if log10_p is None else log10_p <= math.log10(DEFAULT_LEVEL),
        )

    def _test_for_mark(self, mark: Mark, setting: Setting, copy: Encoder) -> float:
        """Return log₁₀ p of the arbitrator's own test, for a registration without an enrolment."""
        images, probes = self._fingerprint_probes
        adapter = Adapter.load(Path(setting.emma)) if setting.emma else None
        adapted = usable_adapted_embeddings(adapter, probes.embeddings)
        outputs = SuspectOutputs("embeddings", copy.embed(images))
        names = DetectionSettings.for_basis(mark.basis).readings
        readings = read_suspect(mark.basis, probes, outputs, names, adapted=adapted)
        return find_mark(readings.common, mark.key, len(probes), DEFAULT_LEVEL).log10_p

    def floor(self, budget: int) -> Floor:
        """Score the encoder that a thief gets from `budget` of its own images and no queries.

        That is SimCLR for as many epochs as a copy gets, or a pretrained architecture as it is.
        """
        architecture, device = self.inputs.plan.architecture, str(self.encoder.device)
        if copies.is_pretrained(architecture):
            encoder = load_encoder(architecture, device=device)
        else:
            encoder = train_simclr(
                self._shuffled_queries.select(slice(budget)),
                Schedule(self.schedule(budget).epochs),
                architecture=architecture,
                seed=self.seed,
                device=device,
                progress=self.inputs.progress,
            )
        return Floor(budget=budget, seed=self.seed, probe=self._linear_probe(encoder))

    def _linear_probe(self, encoder: Encoder) -> float:
        train, test = (encoder.embed(images) for images in self._task_images)
        return probe_accuracy(train, self._task_labels[0], test, self._task_labels[1])
