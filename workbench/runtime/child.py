"""The `encoderguard` command, ending as soon as its standard input closes.

The parent holds the other end, which closes however the parent dies, even by SIGKILL.
"""

import os
import threading


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    from workbench.cli import main

    main()
