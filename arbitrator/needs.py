"""Which of a party's datasets a request needs."""

from arbitrator import wire
from arbitrator.registry import Records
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
