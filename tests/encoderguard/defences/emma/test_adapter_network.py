import numpy as np
import pytest
import torch

from encoderguard.defences.emma.adapter_network import AdapterNetwork

CLEAN = np.random.default_rng(0).normal(size=(64, 6)).astype(np.float32)


@pytest.mark.parametrize("unit_length", [False, True])
def test_the_stored_adapter_answers_as_the_trained_one(unit_length):
    network = AdapterNetwork(CLEAN, unit_length)
    assert np.array_equal(network.exported("id").apply_unnormalised(CLEAN), CLEAN)
    with torch.no_grad():
        for weight in network.output.parameters():
            weight.normal_(generator=torch.Generator().manual_seed(0))
        expected = network(torch.from_numpy(CLEAN)).numpy()
    adapter = network.exported("id")
    assert np.allclose(
        type(adapter).parse(adapter.to_bytes(), "it").apply(CLEAN), expected, atol=1e-4
    )
