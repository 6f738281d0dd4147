"""What every command shares: options, progress, output and error reporting."""
