"""What is kept on disk: atomic files, versioned JSON records, and databases."""
