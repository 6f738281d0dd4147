"""The one training loop, its checkpoints and losses, SimCLR, and the training of copies."""
