"""Telling whether a command's argument is an API's URL, and refusing options that need one."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from encoderguard.errors import EncoderGuardError

SUSPECT_KEY_VARIABLE = "ENCODERGUARD_SUSPECT_KEY"
UPSTREAM_KEY_VARIABLE = "ENCODERGUARD_UPSTREAM_KEY"


def is_url(argument: str) -> bool:
    """Return whether an argument starts with http:// or https://."""
    return bool(re.match(r"https?://", argument.strip(), re.IGNORECASE))


def is_api(argument: str, subject: str, api_options: Mapping[str, object]) -> bool:
    """Return whether an argument is a URL. If it is not, refuse the options that are for one.

    `subject` names the argument in the error, as "a suspect". `api_options` are values by flag.
    """
    if is_url(argument):
        return True
    if re.fullmatch(r"(?!hf:)[\w.-]+:\d+(/.*)?", argument) and not Path(argument).exists():
        raise EncoderGuardError(f"If {argument} is an API, write it as http://{argument}.")
    if given := [option for option, value in api_options.items() if value]:
        raise EncoderGuardError(
            f"{given[0]} is for {subject} that is an API. "
            "Write its address as http(s)://HOST[:PORT]."
        )
    return False


def is_given_as_option(key: str | None, variable: str) -> bool:
    """Return whether a key was given as an option. Its variable may be set for another command."""
    return key not in (None, os.environ.get(variable))
