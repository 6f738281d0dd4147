"""Steps that judge a rival's stored vectors: for the mark, and for how useful they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from typing_extensions import override

from encoderguard.arrays import Floats, Indices
from encoderguard.evaluation import two_fold_probe
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.detection.outcomes import TracedSlot
from encoderguard.fingerprint.detection.outputs import OutputKind, SuspectOutputs
from encoderguard.fingerprint.detection.readings import Readings
from encoderguard.fingerprint.detection.suspect import read_suspect
from encoderguard.fingerprint.sample import Sample
from encoderguard.storage.files import atomic_write
from workbench.operations.check import Checker
from workbench.operations.claims import file_claim
from workbench.operations.registration_file import RegistrationFile
from workbench.reproduce.description import Described
from workbench.reproduce.products import Form, Product, in_form, search
from workbench.reproduce.steps.arbitration import RegisterStep
from workbench.reproduce.steps.base import Figures, Step, StepContext
from workbench.reproduce.steps.purchases import buyer_slots
from workbench.reproduce.steps.vectors import CACHE_FOLDER, EmbedStep, VectorsStep


@dataclass(frozen=True)
class Reading(Described):
    """All that the owner needs to read one suspect's outputs for the probes."""

    description_format = (
        "Read(registration={registration}, clean={clean}, suspect={suspect}, product={product}, "
        "panel={panel})"
    )

    registration: RegisterStep
    clean: EmbedStep
    """The registered encoder's embeddings of the probes."""
    suspect: VectorsStep
    product: Product
    panel: tuple[EmbedStep, ...] = ()
    """The embeddings of the probes by each backbone of the shadow panel."""

    def outputs(self, context: StepContext) -> SuspectOutputs:
        """Return what the suspect shows of its vectors."""
        return self.product.as_outputs(self.suspect.vectors(context))

    def owners_view(
        self, context: StepContext, basis: Basis, count: int
    ) -> tuple[Sample, list[Floats]]:
        """Return the sample of the first `count` probes. With a panel, all serve its shadows."""
        rows = slice(None if self.panel else count)
        images, clean = self.clean.images.load().select(rows), self.clean.vectors(context)[rows]
        backbones = [each.vectors(context) for each in self.panel]
        return Sample.for_basis(basis, images, clean), backbones

    def take(self, context: StepContext) -> Readings:
        """Read the suspect without the key, for tests against other keys."""
        registered = RegistrationFile.read(self.registration.file(context))
        assert registered.mark
        assert registered.fingerprint
        basis, outputs = registered.mark.basis, self.outputs(context)
        sample, backbones = self.owners_view(context, basis, outputs.images)
        names = registered.fingerprint.readings
        return read_suspect(basis, sample, outputs, names, backbones=backbones)


class _StoredChecker(Checker):
    """The checker of `check`, with the clean and the panel's embeddings that steps have stored."""

    def __init__(self, reading: Reading, context: StepContext) -> None:
        super().__init__(
            reading.registration.file(context),
            encoder=reading.clean.model.bundle(context),
            images=reading.clean.images.load(),
            run=context.run_options(),
            cache=context.out / CACHE_FOLDER / "check",  # It spares loading the encoder each time.
        )
        self._stored_view = partial(reading.owners_view, context, self._mark.basis)

    @override
    def _owners_view(self, positions: Indices, kind: OutputKind) -> tuple[Sample, list[Floats]]:
        return self._stored_view(len(positions))


def _figures(log10_p: float, traced: Sequence[TracedSlot], guilty: Sequence[int]) -> Figures:
    named = [each.log10_p for each in traced if each.slot in guilty]
    return {
        "p": log10_p,
        "named": len(named),
        "account's p": max(named) if len(named) == len(guilty) else None,
        "innocents named": len(traced) - len(named),
    }


@dataclass(frozen=True)
class CheckStep(Step):
    """Tests a suspect for the mark as `check` does, with the embeddings that are at hand.

    Its figures are log10 of `p` and of the weakest guilty `account's p`, and how many guilty and
    innocent accounts are `named` and `innocents named`. A suspect without vectors has no p.
    """

    title_format = "checking a suspect's {reading.product.form}, after {reading.suspect.title}"
    description_format = "Checked(reading={reading}, thieves={guilty_accounts})"

    reading: Reading
    guilty_accounts: int = 1
    """How many accounts bought the answers that the suspect was built on."""

    @override
    def run(self, context: StepContext) -> Figures:
        guilty = buyer_slots(context, self.guilty_accounts)
        if not self.reading.suspect.vectors(context).any():
            return {**_figures(0, [], guilty), "p": None}
        result = _StoredChecker(self.reading, context).read(self.reading.outputs(context))
        return _figures(result.log10_p, result.traced, guilty)


@dataclass(frozen=True)
class FileClaimStep(Step):
    """Claims a file of a suspect's outputs at the arbitrator. Its figures are a `CheckStep`'s.

    The registration must have committed the reading's probes and its panel.
    """

    title_format = "claiming a file of a suspect's {reading.product.form}"
    description_format = "Filed(reading={reading})"

    reading: Reading

    @override
    def run(self, context: StepContext) -> Figures:
        reading, folder = self.reading, self.folder(context)
        committed = list(reading.clean.images.load().distinct().values())
        with atomic_write(path := folder / "outputs.npy") as file:
            np.save(file, reading.product.as_array(reading.suspect.vectors(context)[committed]))
        registered = RegistrationFile.read(reading.registration.file(context))
        with reading.registration.client(context) as client:
            verdict, _ = file_claim(
                client, registered, path, folder, context.progress, kind=reading.product.kind
            )
        return _figures(verdict.log10_p, verdict.traced or (), buyer_slots(context, 1))


@dataclass(frozen=True)
class AccuracyStep(Step):
    """Measures the `accuracy` of a classifier, or of a linear probe on vectors, in percent."""

    title_format = "measuring the accuracy of {form}, after {vectors.title}"
    description_format = "Probed(vectors={vectors}, form={form})"

    vectors: VectorsStep
    form: Form

    @classmethod
    def of(cls, vectors: VectorsStep, form: Form) -> Self:
        """Return the step for a product's form. Forms that have the same accuracy share one."""
        same: dict[Form, Form] = {"search": "vectors", "labels": "probabilities"}
        return cls(vectors, same.get(form, form))

    @override
    def run(self, context: StepContext) -> Figures:
        rows, labels = self.vectors.vectors(context), self.vectors.shown.load().require_labels()
        if self.form == "probabilities":
            return {"accuracy": 100 * np.mean(np.unique(labels)[rows.argmax(axis=1)] == labels)}
        return {"accuracy": two_fold_probe(in_form(rows, self.form).astype(np.float32), labels)}


@dataclass(frozen=True)
class RecallStep(Step):
    """Measures the `recall` of one sort of vectors as queries, in an index of another sort.

    It is the share of each image's 10 nearest by the clean embeddings that the search finds.
    """

    title_format = "searching among {clean.shown}"
    description_format = "Searched(clean={clean}, queries={queries}, index={index})"

    clean: VectorsStep
    queries: VectorsStep
    index: VectorsStep

    @override
    def run(self, context: StepContext) -> Figures:
        clean = self.clean.vectors(context)
        found = search(self.queries.vectors(context), self.index.vectors(context))
        return {"recall": (search(clean, clean)[:, :, None] == found[:, None]).any(axis=2).mean()}
