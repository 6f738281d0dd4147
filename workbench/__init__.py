"""The `encoderguard` command and the demo."""
