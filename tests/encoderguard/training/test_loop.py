import torch
from torch import nn

from encoderguard import Schedule
from encoderguard.encoders.networks import seeded_initialisation
from encoderguard.progress import silent
from encoderguard.training.loop import TrainingRun, fit


def weights_after_training_with_dropout(seed):
    with seeded_initialisation(0):
        model = nn.Sequential(nn.Dropout(), nn.Linear(16, 1))

    def batch_loss(batch, generator):
        return model(torch.ones(len(batch), 16)).square().mean()

    fit(model, batch_loss, 4, "dropout", TrainingRun(Schedule(3), seed, silent))
    return model[1].weight.tolist()


def test_the_seed_alone_fixes_the_weights_of_a_network_with_dropout():
    first = weights_after_training_with_dropout(seed=1)
    torch.manual_seed(123)
    assert weights_after_training_with_dropout(seed=1) == first
    assert weights_after_training_with_dropout(seed=2) != first
