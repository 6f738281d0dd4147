"""Backing up and restoring an arbitrator alone, as `backup` and `restore` do."""

from arbitrator.storage.backups import back_up_arbitrator, restore_arbitrator
from encoderguard.storage.backups import new_backup, open_backup


def back_up(state, file, database=None):
    with new_backup(file, ["arbitrator"]) as backup:
        return back_up_arbitrator(backup, state, database)


def restore(file, state, database=None, *, force=False):
    with open_backup(file) as backup:
        return restore_arbitrator(backup, state, database, force=force)
