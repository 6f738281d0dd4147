"""Each experiment is a function from a cast to a sheet, and a line in the catalogue."""
