"""The experiments. Each is a function from an `ExperimentSetup` to a `Design`."""
