"""What an experiment hands back: its filled tables, their text, and its plots."""
