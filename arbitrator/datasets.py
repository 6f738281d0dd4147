"""A party's datasets: which of them a request needs, and deleting one."""

from arbitrator import wire
from arbitrator.exhibits import delete_references
from arbitrator.office import Office
from arbitrator.registry import Records
from arbitrator.work import JOB_KINDS
from encoderguard.errors import ApiError


def datasets_of(records: Records, request: object) -> list[str]:
    """The ids of those that it needs."""
    match request:
        case wire.ClaimRequest():
            return datasets_of(records, records.get(wire.Registration, request.registration))
        case wire.RegistrationRequest(enrolment=str(enrolment)):
            return [records.get(wire.Enrolment, enrolment).dataset, *request.own_datasets]
        case wire.RegistrationRequest():
            return [*filter(None, [request.probes]), *request.own_datasets]
        case wire.ComparisonRequest():
            return [request.dataset]
        case wire.InferenceRequest():
            return [request.members, request.held_out]
    raise TypeError(f"Not a request: {request!r}")


def require_datasets(records: Records, *dataset_ids: str) -> list[wire.Dataset]:
    datasets = [records.get(wire.Dataset, dataset_id) for dataset_id in dataset_ids]
    for dataset in datasets:
        if dataset.deleted_at:
            message = f"This needs the images of {dataset.id}, which your party has deleted."
            raise ApiError(410, "dataset_deleted", message)
    return datasets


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
        scored += [r.id for r in records.every(wire.Registration) if dataset.id in r.own_datasets]
        office.uploads.delete(dataset.id)
        for entry_id in scored:
            delete_references(office, entry_id)
        return records.change(dataset, deleted_at=dataset.deleted_at or wire.now())
