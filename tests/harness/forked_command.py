"""An `encoderguard` command for shell scripts, which spares each call the import of torch.

One process imports the product, and forks for each call. The command on the PATH hands that
process its arguments, folder, variables and streams, and exits with the fork's status. A fork ends
when its caller does.
"""

import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

_PRELOADED = (
    "workbench.cli",
    "torch._dynamo",
    "timm",
    "onnxruntime",
    "sklearn.linear_model",
    "service.server",
    "arbitrator.app",
    "attacker_client.steal",
    "workbench.operations.check",
    "workbench.operations.claims",
)
_CALLER = """#!{python} -IS
import json, os, socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect({address!r})
socket.send_fds(connection, [b"."], [0, 1, 2])
connection.sendall(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]).encode() + b"\\n")
sys.exit((connection.recv(1) or [1])[0])
"""


@contextmanager
def process_group(command, **options):
    """Run a command, and end it afterwards with every process that it left behind."""
    with subprocess.Popen(command, process_group=0, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def forked_command():
    """Yield a folder with the command `encoderguard` in it."""
    # A socket's path must be shorter than those of pytest's folders.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        command = Path(folder, "encoderguard")
        command.write_text(_CALLER.format(python=sys.executable, address=address))
        command.chmod(0o700)
        parent = [sys.executable, "-P", __file__, str(listener.fileno())]
        with process_group(parent, pass_fds=[listener.fileno()]):
            listener.close()
            yield folder


def _fork_for_each_call(listener):
    for module in _PRELOADED:
        importlib.import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            try:
                connection.sendall(bytes([_run_call(connection)]))
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        connection.close()


def _run_call(connection):
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
    arguments, folder, variables = json.loads(connection.makefile().readline())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["encoderguard", *arguments]
    threading.Thread(target=lambda: (connection.recv(1), os._exit(1)), daemon=True).start()
    try:
        sys.modules["workbench.cli"].main()
    except SystemExit as stopped:
        return stopped.code


if __name__ == "__main__":
    _fork_for_each_call(socket.socket(fileno=int(sys.argv[1])))
