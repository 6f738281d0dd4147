"""How soon thieves raise an alert, and how often honest accounts do.

The thieves are `steal`'s, and buy from the real service over HTTP. The honest accounts are
simulated: their images are embedded once, and shown to the service's detector.
"""

import argparse
import json
import logging
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from attacker_client.adaptive.tactics import Tactics
from attacker_client.queries.selection import choose_queries
from attacker_client.steal import TheftSettings, steal_from_url
from encoderguard import Encoder, ImageSet, fit_classifier, load_encoder, load_images
from encoderguard.arrays import Indices
from encoderguard.classifiers.classifier import Classifier
from encoderguard.defences.alerts.detector import Detector, Query, Window
from encoderguard.defences.alerts.synthetic import pixel_grids
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.settings import QualityLimits
from encoderguard.images.preprocessing import in_batches
from encoderguard.progress import silent
from encoderguard.run_options import RunOptions
from encoderguard.storage.temporary import temporary_folder
from encoderguard.terminal.output import show, table
from service.engines.engine import Engine
from service.factory import assemble_service
from service.ledger import open_ledger
from service.model_assembly import LocalModel
from service.offer import Offer
from service.settings import Settings
from workbench.runtime.servers import service_in_thread

FirstAlerts = Mapping[str, int]
"""For each kind of alert that an account raised, the number of its queries until the first."""
Steal = Callable[[TheftSettings, str | None, int], FirstAlerts]
"""Runs a theft on a new account, given its settings, its DATA and its seed."""

_THIEF_QUERIES, _NATURAL_THIEF_QUERIES, _HONEST_QUERIES = 500, 1_000, 5_000
_ACCOUNTS_OF_A_KIND = 40
_HEAD_IMAGES = 1_000


@contextmanager
def victim(classifier: Classifier, mark: Mark | None) -> Iterator[Steal]:
    """Serve a classifier and its encoder, and yield a function that steals from them."""
    encoder = classifier.encoder
    engine = Engine(
        encoder.spec.preprocessing.prepare, encoder.embed_prepared, "torch", "fp32", "cpu", 32, 1
    )
    with temporary_folder() as folder:
        ledger, model = open_ledger(folder), LocalModel(encoder, lambda _: engine, classifier)
        service = assemble_service([(model, Offer(mark=mark))], ledger, Settings())

        def steal(settings: TheftSettings, data: str | None, seed: int) -> FirstAlerts:
            key = ledger.create(name := secrets.token_hex(8))
            steal_from_url(url, [key], data, folder / name, settings, RunOptions(seed))
            service.alerts.store()
            alerts = ledger.alerts.page(only_open=True, account=name, offset=0, limit=10).items
            return {alert.kind: json.loads(alert.figures)["queries"] for alert in alerts}

        with service_in_thread(service) as url:
            yield steal


def thefts(own: str, other: str, seed: int) -> dict[str, tuple[TheftSettings, str | None]]:
    """Return each thief's settings and DATA. A thief with images of its own trains no copy here."""
    data_free = TheftSettings(_THIEF_QUERIES, epochs=4)
    plain = TheftSettings(_THIEF_QUERIES, "stolen-encoder", epochs=0)
    natural = replace(plain, budget=_NATURAL_THIEF_QUERIES)
    part = f"[{seed * natural.budget}:{(seed + 1) * natural.budget}]"
    return {
        "MAZE": (replace(data_free, attack="maze"), None),
        "DFMS": (replace(data_free, attack="dfms"), None),
        "Fashion-MNIST": (plain, f"sample[{5_000 + seed * plain.budget}:]"),
        "--views 4": (replace(plain, tactics=Tactics(views=4)), own + part),
        "The customers' images": (natural, own + part),
        "Other natural images": (natural, other + part),
    }


def described(detector: Detector, encoder: Encoder, images: ImageSet) -> list[Query]:
    """Embed images, and describe each as the service would."""
    batches = in_batches(map(encoder.spec.preprocessing.prepare, images))
    parts = (detector.describe(encoder.embed_prepared(each), pixel_grids(each)) for each in batches)
    return [query for part in parts for query in part]


def first_alerts(detector: Detector, queries: Iterable[Query]) -> FirstAlerts:
    """Show one account's images to a detector."""
    window, first = Window(), dict[str, int]()
    for query in queries:
        for finding in detector.add(window, query):
            first.setdefault(finding.kind, window.queries)
    return first


class Customers:
    """Draws the images of simulated accounts, as positions in a labelled set."""

    def __init__(self, labels: Indices, seed: int) -> None:
        self._labels, self._classes = labels, np.unique(labels)
        self._random = np.random.default_rng(seed)

    def of_classes(self, classes: int, queries: int = _HONEST_QUERIES) -> Indices:
        """Draw images of that many classes. When they run out, they are sent in another order."""
        chosen = self._random.choice(self._classes, classes, replace=False)
        pool = np.flatnonzero(np.isin(self._labels, chosen))
        passes = [self._random.permutation(pool) for _ in range(1 + queries // len(pool))]
        return np.concatenate(passes)[:queries]

    def narrow(self) -> Indices:
        """Draw images of two to five classes."""
        return self.of_classes(int(self._random.integers(2, 6)))

    def broad(self) -> Indices:
        """Draw images of every class."""
        return self.of_classes(len(self._classes))

    def sorted_by_class(self) -> Indices:
        """Draw images of every class, and send one class after another."""
        rows, places = self.broad(), self._random.permutation(len(self._classes))
        return rows[places[np.searchsorted(self._classes, self._labels[rows])].argsort()]

    def resending(self) -> Indices:
        """Draw requests of 1 to 32 images, of some classes, and send each up to three times."""
        rows = self.of_classes(int(self._random.integers(1, len(self._classes) + 1)))
        requests = np.array_split(rows, len(rows) // int(self._random.integers(1, 33)))
        sent = [np.tile(each, int(self._random.integers(1, 4))) for each in requests]
        return np.concatenate(sent)[:_HONEST_QUERIES]

    def sweeping(self) -> Indices:
        """Draw 1,000 images of one class, and then 1,000 of every class."""
        return np.concatenate([self.of_classes(1, 1_000), self.broad()[:1_000]])


def summary(accounts: Sequence[FirstAlerts]) -> list[str]:
    """Return a table's cells: the accounts with an alert, their queries until it, and its kinds."""
    queries = [min(alerts.values()) for alerts in accounts if alerts]
    kinds = sorted({kind for alerts in accounts for kind in alerts})
    span = " to ".join(map(str, sorted({min(queries), max(queries)}))) if queries else ""
    return [f"{len(queries)} of {len(accounts)}", span, ", ".join(kinds)]


def simulated_rows(
    encoder: Encoder, mark: Mark, own: ImageSet, other: ImageSet, seed: int
) -> Iterator[list[str]]:
    """Yield a row for each kind of simulated account, with the mark and without it."""
    marked, unmarked = (Detector(encoder.spec.dimension, basis) for basis in (mark.basis, None))
    views = choose_queries(own, _HONEST_QUERIES // 4, 32, Tactics(views=4), silent).pixels
    pool, other_pool, view_pool = (
        described(marked, encoder, images) for images in (own, other, ImageSet.from_array(views))
    )
    customers, random = Customers(own.require_labels(), seed), np.random.default_rng(seed)
    draws: dict[str, tuple[list[Query], Callable[[], Indices]]] = {
        "Honest: one class": (pool, lambda: customers.of_classes(1)),
        "Honest: 2 to 5 classes": (pool, customers.narrow),
        "Honest: sorted by class": (pool, customers.sorted_by_class),
        "Honest: exact resends": (pool, customers.resending),
        "Honest: every class": (pool, customers.broad),
        "Honest: other natural images": (other_pool, lambda: random.permutation(len(other_pool))),
        "1,000 of one class, then every class": (pool, customers.sweeping),
        "--views 4, shuffled": (view_pool, lambda: random.permutation(len(view_pool))),
    }
    for name, (queries, draw) in draws.items():
        accounts = [[queries[row] for row in draw()] for _ in range(_ACCOUNTS_OF_A_KIND)]
        found = ([first_alerts(each, sent) for sent in accounts] for each in (marked, unmarked))
        yield [name, *(cell for alerts in found for cell in summary(alerts))]


def main() -> None:
    """Print which accounts raise an alert, with a registration and without one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", metavar="ENCODER")
    parser.add_argument("owner", metavar="DATA", help="The labelled images to register with.")
    parser.add_argument("own", metavar="DATA", help="The customers' labelled images, of that kind.")
    parser.add_argument("other", metavar="DATA", help="Natural images of other subjects.")
    parser.add_argument("--seeds", type=int, default=3, help="The runs of each thief.")
    chosen = parser.parse_args()
    logging.disable(logging.WARNING)
    encoder, owner = load_encoder(chosen.encoder), load_images(chosen.owner)
    draft = FingerprintDraft.fit(encoder, owner, QualityLimits(), 0, silent)
    mark = draft.mark("00" * 32, encoder.identity)[0]
    classifier = fit_classifier(encoder, owner.sample(_HEAD_IMAGES, 0))
    rows: dict[str, list[str]] = {}
    for served_mark in (mark, None):
        with victim(classifier, served_mark) as steal:
            runs = [thefts(chosen.own, chosen.other, seed) for seed in range(chosen.seeds)]
            for name in runs[0]:
                cells = summary([steal(*run[name], seed) for seed, run in enumerate(runs)])
                rows.setdefault(name, [f"Thief: {name}"]).extend(cells)
                print(name, *cells, sep="; ", file=sys.stderr)
    own, other = load_images(chosen.own), load_images(chosen.other)
    header = ["Account", "Alerted", "Queries", "Kinds", "Without a mark", "Queries", "Kinds"]
    every_row = [*rows.values(), *simulated_rows(encoder, mark, own, other, 0)]
    show({}, [table(header, every_row)], as_json=False)


if __name__ == "__main__":
    main()
