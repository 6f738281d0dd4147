"""What `--device` does with a GPU that works, one that does not, and an ONNX bundle."""

import warnings

import numpy as np
import onnxruntime
import pytest
import torch

from encoderguard import Schedule, load_classifier, load_encoder, load_images, train_simclr
from encoderguard.devices import resolve_device
from encoderguard.encoders.networks import seeded_dropout
from service.engines.engine import TOLERANCES, relative_distance
from service.engines.selection import start_engine
from service.settings import EngineSettings
from tests.harness.samples import linear_onnx_bundle, random_images

CUDA_PROVIDER, CPU_PROVIDER = "CUDAExecutionProvider", "CPUExecutionProvider"
ENTRY_POINTS = {
    "load_encoder": load_encoder,
    "load_classifier": load_classifier,
    "train_simclr": lambda _, device: train_simclr(
        load_images("sample[:2]"), Schedule(0), device=device
    ),
}


@pytest.mark.parametrize("function", ENTRY_POINTS)
def test_the_python_api_makes_the_gpu_exact_and_deterministic(classifier_folder, gpu, function):
    torch.backends.cuda.matmul.allow_tf32 = True
    ENTRY_POINTS[function](classifier_folder, device=gpu)
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cudnn.deterministic
    assert torch.are_deterministic_algorithms_enabled()


def test_the_cpu_leaves_the_settings_of_the_gpu_alone(gpu):
    resolve_device("cpu")
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_stricter_setting_of_the_users_stays(gpu):
    torch.set_deterministic_debug_mode("error")
    resolve_device(gpu)
    assert not torch.is_deterministic_algorithms_warn_only_enabled()


def test_a_seed_fixes_dropout_on_the_gpu(gpu):
    def dropped(seed):
        with seeded_dropout(seed, resolve_device(gpu)):
            return torch.dropout(torch.ones(64, device=gpu), 0.5, train=True).tolist()

    assert dropped(1) == dropped(1) != dropped(2)


@pytest.mark.parametrize(
    ("device", "advice"), [("cuda:2", "The last one is cuda:1."), ("gpu", "Use auto, cpu, cuda")]
)
def test_a_device_that_does_not_exist_is_refused(cli, bundle, pretend, device, advice):
    assert advice in cli.refusal("embed", bundle, "sample[:2]", "--out", "a", "--device", device)


@pytest.fixture
def old_card(pretend, monkeypatch):
    """A GPU that torch counts, and has no kernels for."""
    convolve = torch.nn.functional.conv2d

    def convolve_on_the_cpu_alone(images, *arguments):
        if images.is_cuda:
            warnings.warn("This card is not compatible with this PyTorch.", stacklevel=1)
            raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, pass...")
        return convolve(images, *arguments)

    monkeypatch.setattr(torch.nn.functional, "conv2d", convolve_on_the_cpu_alone)


def test_auto_gives_up_a_faulty_gpu_with_one_warning(cli, bundle, old_card, embedded_on, recwarn):
    finished = cli.run("compare", bundle, bundle, "--data", "sample[:100]")
    assert finished.status == 0
    warning = "so the CPU is used: CUDA error: no kernel image is available. Install a driver"
    assert finished.err.count(warning) == 1
    assert not [each for each in recwarn if "This card" in str(each.message)]
    assert embedded_on == {"cpu"}


def test_a_faulty_gpu_is_refused_if_it_is_asked_for(cli, old_card):
    line = cli.refusal("train", "sample[:8]", "--out", "encoder", "--device", "cuda")
    assert "'cuda' does not work: CUDA error: no kernel image is available. Install" in line


def test_an_onnx_bundle_runs_on_the_gpu_or_says_that_it_does_not(cli, gpu, tmp_path):
    folder = linear_onnx_bundle(tmp_path / "onnx")
    finished = cli.run("embed", folder, "sample[:8]", "--out", "rows.npy", "--device", gpu)
    has_provider = CUDA_PROVIDER in onnxruntime.get_available_providers()
    assert (f"runs on the CPU instead of {gpu}" in finished.err) != has_provider
    expected = load_encoder(folder, device="cpu").embed(load_images("sample[:8]"))
    assert relative_distance(np.load("rows.npy"), expected) <= TOLERANCES["fp32"]


@pytest.fixture
def cuda_session(pretend, monkeypatch):
    """The class of sessions in an ONNX Runtime that pretends to have the CUDA provider."""

    class Session(onnxruntime.InferenceSession):
        fault = None

        def __init__(self, model, options, providers, **more):
            self.cuda_options = dict(providers[:-1]).get(CUDA_PROVIDER)
            if self.cuda_options and self.fault == "driver":
                raise RuntimeError("CUDA driver version is insufficient")
            super().__init__(model, options, providers=providers[-1:], **more)

        def get_providers(self):
            is_on_gpu = self.cuda_options and self.fault != "libraries"
            return [CUDA_PROVIDER, CPU_PROVIDER] if is_on_gpu else [CPU_PROVIDER]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [CUDA_PROVIDER, CPU_PROVIDER]
    )
    return Session


def test_an_onnx_bundle_is_served_by_the_cuda_provider_without_tf32(cuda_session, tmp_path, caplog):
    encoder = load_encoder(linear_onnx_bundle(tmp_path), device="cuda:1")
    engine = start_engine(encoder, EngineSettings(tmp_path))
    assert engine.device == "cuda:1"
    assert engine.network.session.cuda_options["device_id"] == "1"
    assert engine.network.session.cuda_options["use_tf32"] == "0"
    assert engine.network.session.get_session_options().use_deterministic_compute
    assert not caplog.text


@pytest.mark.parametrize("fault", ["driver", "libraries"])
def test_a_cuda_provider_that_cannot_start_is_reported(cuda_session, tmp_path, caplog, fault):
    cuda_session.fault = fault
    encoder = load_encoder(linear_onnx_bundle(tmp_path), device="cuda", name="The model")
    assert fault in caplog.messages[0]
    assert start_engine(encoder, EngineSettings(tmp_path)).device == "cpu"
    assert encoder.embed(random_images(2)).shape == (2, 5)
