"""What an audit does differently for a classifier."""
