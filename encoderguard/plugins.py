"""The loading of a researcher's own attack or defence, which is named as `module:object`."""

import hashlib
import importlib
import sys
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

from encoderguard.errors import EncoderGuardError, reported_as


def load_plugin(name: str, kind: str) -> Callable[..., Any]:
    """Import the function that `name` gives as `module:object`. Errors call it a `kind`.

    The current folder is searched last, so that no file in it can shadow a library.
    """
    module, _, attribute = name.partition(":")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    importlib.invalidate_caches()
    with reported_as(EncoderGuardError, f"Cannot load the {kind} {name}"):
        found: Callable[..., Any] = attrgetter(attribute)(importlib.import_module(module))
        if not callable(found):
            raise TypeError("it is not a function")
    return found


def source_hash(name: str) -> str:
    """Hash the source of a loaded plug-in's module, so that an edit makes it another plug-in."""
    file = getattr(sys.modules[name.partition(":")[0]], "__file__", None)
    content = Path(file).read_bytes() if file and Path(file).is_file() else b""
    return hashlib.sha256(content).hexdigest()
