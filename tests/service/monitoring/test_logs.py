"""The JSON log: what it withholds, and what it does when nobody reads it."""

import json
import logging
import subprocess
import sys

from encoderguard.api.keys import new_key
from service.monitoring.logs import structured_logs
from tests.harness.samples import random_images
from tests.harness.service import as_base64


def test_an_exception_that_quotes_a_request_is_censored(capfd):
    key, image = new_key(), random_images(1)[0]
    with structured_logs("info"):
        try:
            raise ValueError(f"Bad: {key} and {as_base64(image)}")
        except ValueError:
            logging.getLogger("a library").exception("It failed\non %s.", key)
    (line,) = capfd.readouterr().err.splitlines()
    entry = json.loads(line)
    assert entry["level"] == "error"
    assert entry["message"] == "It failed\non [withheld]."
    assert entry["exception"].endswith("ValueError: Bad: [withheld] and [withheld]")


def test_a_log_that_nobody_reads_holds_nothing_up():
    script = """
import logging
from service.monitoring.logs import structured_logs
with structured_logs("info"):
    for _ in range(20_000):
        logging.getLogger("service").error("Far more than a pipe holds.")
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 0


def test_a_reader_that_falls_far_behind_loses_the_oldest_lines():
    script = """
import logging
from service.monitoring.logs import structured_logs
with structured_logs("info"):
    for number in range(30_000):
        logging.getLogger("service").error(number)
    print("Logged.", flush=True)
    input()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.readline()
        numbers = []
        while 29_999 not in numbers[-1:]:
            numbers.append(int(json.loads(process.stderr.readline())["message"]))
        process.communicate(b"\n")
    assert numbers[-10_000:] == list(range(20_000, 30_000))
    assert len(numbers) < 30_000
