"""The JSON Schema of saved results, made from the models that read them."""

import json

from pydantic.json_schema import models_json_schema

from fumehood.results import store
from fumehood.results.document import SCHEMA

# The models fill these in for a new document. A saved one must have them.
_ALWAYS_SAVED = ["schema", "kind", "date", "host"]


def json_schema() -> str:
    models = [store.model_of(kind) for kind in store.KINDS]
    references, shared = models_json_schema([(model, "validation") for model in models])
    for model in models:
        definition = shared["$defs"][model.__name__]
        definition["required"] = [*_ALWAYS_SAVED, *definition["required"]]
        definition["properties"]["fumehood_version"].pop("default")
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"fumehood results, schema {SCHEMA}",
        "description": "One saved document. Later releases may add keys, which readers ignore.",
        "oneOf": list(references.values()),
    }
    return json.dumps(schema | shared, indent=1) + "\n"
