"""What an adaptive thief does to evade a defence, or to undo it in the answers."""
