"""Seeding, measuring, checking and storing a PyTorch network, whichever library builds it."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import safetensors.torch
import torch
from torch import Tensor, nn

from encoderguard.errors import EncoderError
from encoderguard.storage.records import canonical_json

# Layers draw their initial weights, and what they drop out, from torch's global generators.
_generator_lock = threading.RLock()


@contextmanager
def seeded_initialisation(seed: int) -> Iterator[None]:
    """Draw the initial weights of the layers made inside the block from `seed`.

    The state of torch's global generator is restored afterwards.
    """
    with _generator_lock, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def seeded_dropout(seed: int, device: torch.device) -> Iterator[None]:
    """Make the layers that run on `device` inside the block draw what they drop out from `seed`.

    The states of torch's global generators are restored afterwards.
    """
    with seeded_initialisation(seed):
        if device.type != "cuda":
            yield
            return
        generator = torch.cuda.default_generators[device.index]
        state = generator.get_state()
        generator.manual_seed(seed)
        try:
            yield
        finally:
            generator.set_state(state)


def output_width(network: nn.Module, input_size: int) -> int:
    """Return the width d of the network's N×d output, by running it in eval mode on one image."""
    with torch.no_grad():
        return int(network.eval()(torch.zeros(1, 3, input_size, input_size)).shape[1])


def load_weights(network: nn.Module, tensors: Mapping[str, Tensor], name: str) -> None:
    """Load the tensors into the network, and refuse them unless every name and shape matches."""
    wanted = network.state_dict()
    shared = wanted.keys() & tensors.keys()
    require_no_faults(
        name,
        missing=wanted.keys() - tensors.keys(),
        unexpected=tensors.keys() - wanted.keys(),
        misshapen={key for key in shared if wanted[key].shape != tensors[key].shape},
    )
    network.load_state_dict(tensors)


def require_no_faults(name: str, **faults: set[str]) -> None:
    """Raise `EncoderError` if any weight of the encoder called `name` has a fault.

    Each keyword is a kind of fault, such as `missing`, with the names of the weights that have it.
    """
    for fault, keys in faults.items():
        if keys:
            raise EncoderError(
                f"{name} does not fit its architecture: "
                f"{len(keys)} {fault} weight(s), such as {min(keys)}."
            )


def stored_copies(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """Yield the name and a CPU copy of each weight as a bundle stores it, in order of name."""
    for key in sorted(tensors):
        yield key, tensors[key].cpu().clone(memory_format=torch.contiguous_format)


def save_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    """Return the weights as the content of a safetensors file."""
    return safetensors.torch.save(dict(stored_copies(tensors)))


def identifying_bytes(stored: Iterable[tuple[str, Tensor]]) -> Iterator[bytes]:
    """Yield what `stored_copies` gave, in the form that an encoder's identity hashes."""
    for key, tensor in stored:
        yield canonical_json([key, str(tensor.dtype).removeprefix("torch."), [*tensor.shape]])
        yield tensor.reshape(-1).view(torch.uint8).numpy().tobytes()
