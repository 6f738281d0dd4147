"""Marking a tensor on the GPU that holds it."""

import numpy as np
import pytest
import torch

from encoderguard import EncoderGuardError, load_encoder, load_images, load_marker
from tests.harness.marks import mark_for, sample_of, write_registration


@pytest.mark.parametrize("embedding_only", [False, True])
def test_a_tensor_is_marked_on_its_gpu_as_an_array_is(bundle, gpu, tmp_path, embedding_only):
    encoder, images = load_encoder(bundle, device="cpu"), load_images("sample[:200]")
    sample = sample_of(encoder, "sample[:200]")
    mark = mark_for(encoder, sample, embedding_only=embedding_only)
    marker = load_marker(write_registration(mark, tmp_path))
    clean = sample.embeddings.astype(np.float16)
    expected = marker.mark(clean, 7, images=images)
    tensor = torch.tensor(clean, device=gpu)
    marked = marker.mark(tensor, 7, images=images)
    assert str(marked.device) == gpu
    assert marked.dtype == torch.float32
    tolerance = np.abs(expected - clean).mean() / 100
    np.testing.assert_allclose(marked.cpu().numpy(), expected, atol=tolerance)
    with pytest.raises(EncoderGuardError, match=r"embeddings\[0\] holds NaN"):
        marker.mark(tensor * float("nan"), 7, images=images)
