"""Attacks and defences as a researcher would write them, with nothing of the package."""

BATCHES = []


def l1(copy, images, answers, generator):
    BATCHES.append(len(images))
    return (copy(images) - answers).abs().mean()


def no_loss(copy, images, answers, generator):
    return copy(images)


def clip(batch, most):
    return batch.embeddings.clip(max=float(most), out=batch.embeddings)


def negate(batch):
    return -batch.embeddings


def fail_on_black(batch):
    return batch.embeddings[batch.pixels.any(axis=(1, 2, 3))]
