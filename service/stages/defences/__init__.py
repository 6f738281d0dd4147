"""What an owner can do to answers after they are marked."""
