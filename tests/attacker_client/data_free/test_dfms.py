import numpy as np
import pytest
import torch

from attacker_client.data_free.dfms import Dfms, diversity

CPU = torch.device("cpu")


@pytest.mark.slow
def test_dfms_is_drawn_to_the_class_that_its_images_lack():
    assert float(diversity(torch.eye(4) * 99)) == pytest.approx(np.log(4))

    def brightness_when_rare(sign):
        def copy(images):
            rare = 10 * sign * (images.mean(dim=(1, 2, 3)) - 0.5) - 6
            return torch.stack([rare, torch.zeros_like(rare)], dim=1)

        torch.manual_seed(0)
        dfms, generator = Dfms(8, CPU), torch.Generator().manual_seed(0)
        for _ in range(60):
            dfms.learn(images := dfms.propose(32, generator), None, copy)
        return images[32:].mean()

    assert brightness_when_rare(1) > brightness_when_rare(-1) + 0.03
