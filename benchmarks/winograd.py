"""Winograd's convolutions against plain ONNX Runtime, with one batch on each core as under load."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.arrays import bare_rate
from benchmarks.rounds import mean_ratio
from encoderguard import load_encoder
from encoderguard.encoders.onnx_encoder import OnnxNetwork
from service.engines.onnx_export import onnx_model
from service.engines.selection import start_engine
from service.engines.winograd import MIN_CHANNELS_TO_TRY, rewrite_convolutions
from service.settings import EngineSettings

_MODELS = ["hf:timm/resnet18.a1_in1k", "hf:timm/resnet50.a1_in1k"]


def main() -> None:
    """Print, for each encoder, each rewritten model's throughput as a ratio to the plain one's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoders", nargs="*", default=_MODELS, metavar="ENCODER")
    parser.add_argument("--seconds", type=float, default=1, help="The length of one turn.")
    parser.add_argument("--rounds", type=int, default=20)
    chosen = parser.parse_args()
    for name in chosen.encoders:
        encoder = load_encoder(name, device="cpu")
        preprocessing = encoder.spec.preprocessing
        with tempfile.TemporaryDirectory() as cache:
            engine = start_engine(encoder, EngineSettings(Path(cache), runtime="onnx"))
            plain = onnx_model(encoder, Path(cache))
        forms = {least: rewrite_convolutions(plain, least) for least in MIN_CHANNELS_TO_TRY}
        rewritten = {least: model for least, model in forms.items() if model}
        if not rewritten:
            print(f"{name} has no convolution to rewrite.")
            continue
        engines = [
            replace(engine, network=OnnxNetwork(model, preprocessing, threads=1))
            for model in (plain, *rewritten.values())
        ]
        rounds = [
            [bare_rate(each, preprocessing.input_size, chosen.seconds) for each in engines]
            for _ in range(chosen.rounds)
        ]
        plain_rates, *winograd_rates = np.transpose(rounds)
        print(f"{name}: plain {np.median(plain_rates):.1f} images/s")
        for least, rates in zip(rewritten, winograd_rates, strict=True):
            print(f"  Winograd's form from {least} channels up: {mean_ratio(rates, plain_rates)}")


if __name__ == "__main__":
    main()
