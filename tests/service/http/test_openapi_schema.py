"""Requests generated from the service's own OpenAPI schema."""

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.harness.samples import random_images
from tests.harness.service import as_base64

CHECKS = [not_a_server_error, response_schema_conformance]
schemathesis.serializer.alias("application/x-npy", "application/octet-stream")


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(serving, classifier):
    running = serving(classifier=classifier)
    headers = {"Authorization": f"Bearer {running.ledger.create('acme')}"}
    schema = schemathesis.openapi.from_url(f"{running.url}/openapi.json")
    answered = set()

    def fuzz(operation, mode):
        @settings(max_examples=25, suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy(generation_mode=mode), st.booleans())
        def send(case, with_image):
            # No generated text is an image, and the fields behind that check need reaching too.
            if with_image and isinstance(case.body, dict):
                case.body["input"] = as_base64(random_images(1)[0])
            response = case.call_and_validate(headers=headers, checks=CHECKS)
            answered.add((operation.path, response.status_code))

        send()

    for operation in (found.ok() for found in schema.get_all_operations()):
        fuzz(operation, schemathesis.GenerationMode.POSITIVE)
        if operation.method == "post":
            fuzz(operation, schemathesis.GenerationMode.NEGATIVE)
    reached = {("/v1/embeddings", 200), ("/v1/embeddings", 400), ("/v1/embeddings/array", 400)}
    assert answered >= reached | {("/v1/classify", 200)}
