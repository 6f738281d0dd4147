"""The thief's queries: choosing the images, paying for their answers, and keeping those on disk."""
