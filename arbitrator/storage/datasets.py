"""Which of a party's datasets a request needs."""

from arbitrator import schemas
from arbitrator.storage.registry import Records
from encoderguard.errors import ApiError


def datasets_of(records: Records, request: object) -> list[str]:
    """The ids of those that it needs."""
    match request:
        case schemas.ClaimRequest():
            return datasets_of(records, records.get(schemas.Registration, request.registration))
        case schemas.RegistrationRequest(enrolment=str(enrolment)):
            return [records.get(schemas.Enrolment, enrolment).dataset, *request.own_datasets]
        case schemas.RegistrationRequest():
            return [*filter(None, [request.probes]), *request.own_datasets]
        case schemas.ComparisonRequest():
            return [request.dataset]
        case schemas.InferenceRequest():
            return [request.members, request.held_out]
    raise TypeError(f"Not a request: {request!r}")


def require_datasets(records: Records, *dataset_ids: str) -> list[schemas.Dataset]:
    datasets = [records.get(schemas.Dataset, dataset_id) for dataset_id in dataset_ids]
    for dataset in datasets:
        if dataset.deleted_at:
            message = f"This needs the images of {dataset.id}, which your party has deleted."
            raise ApiError(410, "dataset_deleted", message)
    return datasets
