import pytest

from encoderguard.errors import EncoderGuardError
from encoderguard.storage.records import Record


class Note(Record):
    description = "a note"

    size: int


@pytest.mark.parametrize(
    "content",
    [
        '{"format_version": 1, "size": 3}'.encode("utf-8-sig"),
        '{"format_version": 1,\r\n "size": 3}\r\n'.encode("utf-16"),
        b'{"size": "3", "format_version": "1"}',
    ],
)
def test_a_record_opens_as_editors_save_it(content):
    assert Note.parse(content, "note.json") == Note(size=3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "JSON is invalid at line 1, column 1"),
        (b'{"format_version": 1,\n"size" 3}', "JSON is invalid at line 2, column 8"),
        (b"[1]", "no format_version"),
        (b'{"format_version": null, "size": 3}', "format_version: Input should be a valid integer"),
        (b'{"format_version": 0, "size": 3}', "format_version: Input should be greater than 0"),
        (b'{"format_version": 2, "length": 3}', "version 2, and this release reads up to 1"),
    ],
)
def test_a_damaged_or_later_record_is_explained(content, cause):
    with pytest.raises(EncoderGuardError, match=f"note.json .*{cause}"):
        Note.parse(content, "note.json")
