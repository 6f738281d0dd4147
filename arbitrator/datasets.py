"""Listing a party's datasets, and deleting one."""

from arbitrator import wire
from arbitrator.exhibits import delete_kept
from arbitrator.needs import datasets_of
from arbitrator.office import Office
from arbitrator.work import JOB_KINDS
from encoderguard.errors import ApiError


def list_datasets(office: Office, party: str) -> wire.DatasetList:
    with office.registry.records(party) as records:
        return wire.DatasetList(data=records.every(wire.Dataset))


def delete_dataset(office: Office, party: str, dataset_id: str) -> wire.Dataset:
    """Its images and their scores go. Its enrolments stay, and are still counted."""
    with office.registry.records(party) as records:
        dataset = records.get(wire.Dataset, dataset_id)
        for job in (job for kind in JOB_KINDS.values() for job in records.every(kind)):
            if not job.is_finished and dataset.id in datasets_of(records, job.request):
                raise ApiError(409, "dataset_in_use", f"{job.id} is using it. Wait for that.")
        scored = [each.id for each in records.every(wire.Enrolment) if each.dataset == dataset.id]
        scored += [
            each.id
            for each in records.every(wire.Registration)
            if dataset.id in datasets_of(records, each)
        ]
        office.uploads.delete(dataset.id)
        for entry_id in scored:
            delete_kept(office, entry_id)
        return records.change(dataset, deleted_at=dataset.deleted_at or wire.now())
