"""Reading a report's HTML as its reader sees it."""

import html
import re


def section_text(report, name):
    """Return the words of the section `first-page`, `appendix` or `annex`."""
    (section,) = re.findall(rf'<section id="{name}".*?</section>', report, re.DOTALL)
    without_inline_tags = re.sub(r"</?(b|bdi|i|code)\b[^>]*>", "", section)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", without_inline_tags)).split())


def headline_of(report):
    return html.unescape(re.search(r"<h1>(.*)</h1>", report)[1])
