import json

import jsonschema
import pytest

from fumehood.report.schema import json_schema
from tests.report.samples import FROZEN, TESTS, bench, edit, frozen

PUBLISHED = TESTS.parent / "docs/results.schema.json"


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(PUBLISHED.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_published_schema_is_current():
    advice = "Run: fumehood report --schema --output docs/results.schema.json"
    assert json.loads(PUBLISHED.read_text()) == json.loads(json_schema()), advice


@pytest.mark.parametrize("kind", FROZEN)
def test_it_accepts_what_real_runs_saved(validator, kind):
    validator.validate(json.loads(FROZEN[kind].read_text()))


def test_it_refuses_what_fumehood_refuses(validator):
    assert validator.is_valid(bench() | {"a later key": 1})
    undated = {key: value for key, value in frozen("audit").items() if key != "date"}
    for wrong in (undated, bench() | {"schema": 2}, edit(bench(), "results.0.verdict", "ok"), {}):
        assert not validator.is_valid(wrong)
