"""The arbitrator's long jobs: the queue that outlives a crash, and the workers that run them."""
