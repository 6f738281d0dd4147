"""What the commands do, as functions that the demo and the experiments call too."""
