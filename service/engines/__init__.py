"""What runs the encoder for the service, as fast as its device allows."""
