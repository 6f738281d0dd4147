"""The handler of requests for images' answers, and the formats of their bodies."""
