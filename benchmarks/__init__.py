"""Speed and memory, measured through real servers. See docs/performance.md."""
