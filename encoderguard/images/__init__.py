"""Images and datasets: decoding, the DATA forms, and augmentation."""
