"""What the operator sees of a running service: its log and its Prometheus metrics."""
