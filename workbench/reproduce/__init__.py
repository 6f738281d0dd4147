"""`reproduce`: experiments as declarations over shared steps, and the tables they make."""
