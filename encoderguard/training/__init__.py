"""The one training loop, the losses, and SimCLR."""
