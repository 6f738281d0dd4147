"""Running the demo's scenario in a scratch folder, and saving its bundles and verdicts."""

import tempfile
import time
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from arbitrator.verdicts.report import render_report
from encoderguard.devices import resolve_device
from encoderguard.encoders.bundle import check_bundle_output, save_bundle
from encoderguard.encoders.loader import load_encoder
from encoderguard.images.loader import load_images
from encoderguard.run_options import RunOptions
from encoderguard.storage.files import check_output_file, write_atomically
from workbench.demo.datasets import split_images
from workbench.demo.scenario import BUNDLE_OF_SUSPECT, Scenario
from workbench.demo.summary import Summary
from workbench.runtime.processes import Children, signals_as_interrupts


def run_demo(data: str, out: Path, *, started: float, effort: float, run: RunOptions) -> Summary:
    """Run the demo on the images in `data`, and write its results to the folder `out`.

    Until the end `out` gets only logs, so an interrupted run overwrites no results. `started` is
    the command's start by `time.monotonic`, before its slow imports.
    """
    resolve_device(run.device)
    check_output_file(out / "summary.json", force=run.force)
    for suspect, bundle in BUNDLE_OF_SUSPECT.items():
        check_bundle_output(out / bundle, force=run.force)
        for suffix in ("json", "html"):
            check_output_file(out / "verdicts" / f"{suspect}.{suffix}", force=run.force)
    images = split_images(
        load_images(data, skip_unreadable=run.skip_unreadable), run.seed, run.progress
    )

    # Several encoders train at once, and so small a network gains little from more threads.
    threads = min(4, max(1, torch.get_num_threads() // 2))
    with (
        signals_as_interrupts(),
        threadpool_limits(threads),
        tempfile.TemporaryDirectory(prefix="encoderguard-demo-") as scratch,
        Children(out / "logs", threads=threads) as children,
    ):
        summary = Scenario(images, Path(scratch), children, effort, run).run(data)
        for field, bundle in BUNDLE_OF_SUSPECT.items():
            if suspect := getattr(summary, field):
                encoder = load_encoder(Path(scratch, bundle), device="cpu")
                save_bundle(encoder, out / bundle, force=True)
                suspect.verdict.write(out / "verdicts" / f"{field}.json")
                report = render_report(suspect.verdict).encode()
                write_atomically(out / "verdicts" / f"{field}.html", report)
    summary = summary.model_copy(update={"seconds": time.monotonic() - started})
    summary.write(out / "summary.json")
    return summary
