"""Keeping what an arbitrator issues only once, until the owner's own file holds it.

An enrolment and a registration each count as a try, and cannot be fetched again. So room for the
reply is taken on disk before the request, in the output's name plus `.pending`, and the reply is
written there as it arrives. A later run finishes from that file, and asks for nothing new.
"""

import logging
import os
import secrets
import shlex
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import sleep
from typing import Generic, TypeVar

from arbitrator.schemas import Enrolment, IssuedRegistration
from encoderguard.arrays import Floats
from encoderguard.errors import ApiError, EncoderGuardError, UnreachableError
from encoderguard.fingerprint.basis import Basis
from encoderguard.storage.files import exclusive_use, flush_folder, write_atomically, writing_to
from encoderguard.storage.interrupts import interrupts_postponed
from encoderguard.storage.record_arrays import Array
from encoderguard.storage.records import Record, optional_field

logger = logging.getLogger(__name__)

Reply = TypeVar("Reply", Enrolment, IssuedRegistration)

_SPARE_BYTES = 64 << 10
_SECONDS_BETWEEN_TRIES = 1


class PendingRecord(Record):
    """The content of a `.pending` file. With a registration's reply, it is a secret."""

    description = "an unfinished enrolment or registration"
    newest_version = 2

    inputs_sha256: str
    """A hash of the inputs that the reply is valid for."""
    basis: Basis | None = optional_field(repr=False)
    """The basis that a registration commits, which another machine might fit differently."""
    identifying_answers: Array | None = optional_field(repr=False)
    """The model's answers to `identifying_images`, if only answers are committed. Version 2."""
    # This field is last, so that adding the reply in place changes no earlier byte of the file.
    reply: Enrolment | IssuedRegistration | None = optional_field()


class Pending(Generic[Reply]):
    """The reply that one output is made from, whether this run asks for it or an earlier one did.

    `finish` names an earlier run's file, if that does not lie beside `out`.
    """

    def __init__(
        self, kind: type[Reply], out: Path, inputs_sha256: str, finish: Path | None
    ) -> None:
        self._kind: type[Reply] = kind
        self._inputs_sha256 = inputs_sha256
        self._out, self._finish, self._path = out, finish, pending_file(out)
        self._kept_in: Path | None = None
        self.reply: Reply | None = None
        self.basis: Basis | None = None
        self.identifying_answers: Floats | None = None

    @contextmanager
    def until_written(self) -> Iterator[None]:
        """Load what any earlier run kept, and delete that run's file if the block succeeds.

        The block must write the output. If it fails, the user is told how to finish.
        """
        with exclusive_use(self._out.parent, f"run for {self._out.name}"):
            self._load()
            try:
                yield
            except BaseException:
                self._say_how_to_finish()
                raise
            assert self._kept_in
            flush_folder(self._out.parent)
            with suppress(OSError):  # A file that `finish` names may lie on a read-only disk.
                self._kept_in.unlink()

    def _load(self) -> None:
        path, kind = self._finish or self._path, self._kind.kind
        if not (self._finish or path.exists()):
            return
        record = PendingRecord.read(path)
        if record.reply is None and not self._finish:
            logger.warning(
                f"An earlier run stopped while it waited for its {kind}, which the arbitrator may "
                "count as a try. Nothing rests on that one, so a new one is made."
            )
            return
        if not isinstance(record.reply, self._kind):
            raise EncoderGuardError(f"{path} holds no {kind} to finish.")
        if record.inputs_sha256 != self._inputs_sha256:
            raise EncoderGuardError(
                f"{path} holds an unfinished {kind} with other inputs or options. Repeat that "
                "command to finish it, or delete the file to give it up."
            )
        logger.info(f"Finishing {record.reply.id} from {path}. This is not another try.")
        self.reply, self.basis, self._kept_in = record.reply, record.basis, path
        self.identifying_answers = record.identifying_answers

    def ask(
        self,
        send: Callable[[], Reply],
        *,
        basis: Basis | None = None,
        identifying_answers: Floats | None = None,
        reply_bytes: int = 0,
    ) -> Reply:
        """Reserve room, call `send`, and store its reply before an interruption can take effect.

        `reply_bytes` is an upper bound on the size of any long lists in the reply or the output.
        """
        record = PendingRecord(
            format_version=1 if identifying_answers is None else 2,
            inputs_sha256=self._inputs_sha256,
            basis=basis,
            identifying_answers=identifying_answers,
        )
        # The spaces are room for the reply and for the output, which holds the same basis.
        content = record.to_bytes()
        room = b" " * (len(content) + 2 * (reply_bytes + _SPARE_BYTES))
        with writing_to(self._out):
            write_atomically(self._path, content + room, mode=0o600)
        flush_folder(self._path.parent)
        notice = f"Stopping once the {self._kind.kind} is saved. Interrupt again to lose it."
        with interrupts_postponed(notice):
            reply = self._received(send)
            self._keep(record.model_copy(update={"reply": reply}))
        return reply

    def _received(self, send: Callable[[], Reply]) -> Reply:
        try:
            return send()
        except (UnreachableError, ApiError) as error:
            self._path.unlink(missing_ok=True)
            if isinstance(error, ApiError) and error.status < 500:
                raise
            raise EncoderGuardError(
                f"{error} The arbitrator may have counted this {self._kind.kind} as a try, but "
                "nothing rests on it. Run the command again for a new one."
            ) from error

    def _keep(self, record: PendingRecord) -> None:
        """Write the record in the reserved room, or else elsewhere. Wait until one write works."""
        content, has_warned = record.to_bytes(), False
        while not (path := self._write_anywhere(content)):
            if not has_warned:
                has_warned = True
                logger.warning(
                    f"Cannot save the {self._kind.kind} in {self._path}, the home folder or the "
                    "temporary folder. Make room in one of them. This run waits until you do."
                )
            sleep(_SECONDS_BETWEEN_TRIES)
        self._kept_in = path
        if path != self._path:
            logger.warning(f"Cannot write {self._path}, so {path} takes its place.")
            with suppress(OSError):
                self._path.unlink()

    def _write_anywhere(self, content: bytes) -> Path | None:
        with suppress(OSError):
            with self._path.open("r+b") as file:
                file.write(content)
                file.truncate()  # This frees the room for the output.
                os.fsync(file.fileno())
            return self._path
        spare_name = f"encoderguard-{self._kind.kind}-{secrets.token_hex(4)}.pending"
        for spare_folder in (Path.home, tempfile.gettempdir):
            with suppress(OSError, RuntimeError):  # The second is for a user without a home.
                write_atomically(path := Path(spare_folder(), spare_name), content, mode=0o600)
                return path
        return None

    def _say_how_to_finish(self) -> None:
        if self._kept_in:
            is_usual = self._kept_in in (self._path, self._finish)
            option = "" if is_usual else f" with --finish {shlex.quote(str(self._kept_in))}"
            logger.warning(
                f"The {self._kind.kind} is kept in {self._kept_in}. Run the same command "
                f"again{option} to finish it. That is not another try."
            )


@contextmanager
def reporting_unknown_entry(url: str, entry_id: str) -> Iterator[None]:
    """Raise a 404 in the block as advice on an unfinished entry that the arbitrator lacks."""
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise
        raise EncoderGuardError(
            f"{url} does not know the unfinished {entry_id} under this key. Check --url "
            "and --key, or delete the .pending file to give it up."
        ) from error


def pending_file(out: Path) -> Path:
    """Return the file that keeps an arbitrator's reply until the output `out` is written."""
    return out.with_name(f"{out.name}.pending")
