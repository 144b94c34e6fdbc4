"""Turns each operation of the OpenAPI file into real requests.

A new route needs nothing here if it names objects as the others do, and its other required values
have `examples`, a `default` or an `enum`, or are any number, flag or word. Otherwise `Unfillable`
says what to add.
"""

import re
import secrets
from dataclasses import dataclass, field
from urllib.parse import quote


class Unfillable(AssertionError):
    pass


@dataclass(frozen=True)
class Reference:
    """A way of naming an object: `form` is filled with its texts and its team."""

    kind: str
    form: str = "{id}"


BY_FULL_NAME = "{team}/{name}"
SECRET = Reference("secret", "${{e2b.secrets.{name}}}")
# What parameters and fields of these names refer to.
REFERENCES = {
    "alias": [Reference("template", "{name}"), Reference("template", BY_FULL_NAME)],
    "apiKeyID": [Reference("key")],
    "buildID": [Reference("build")],
    "fromTemplate": [Reference("template"), Reference("template", BY_FULL_NAME)],
    "sandboxID": [Reference("sandbox")],
    "sandbox_ids": [Reference("sandbox")],
    "secretID": [Reference("secret"), Reference("secret", "{name}")],
    "snapshotID": [Reference("snapshot"), Reference("snapshot", BY_FULL_NAME)],
    "teamID": [Reference("team")],
    "template": [Reference("template")],
    "templateID": [Reference("template"), Reference("template", BY_FULL_NAME)],
    "volumeID": [Reference("volume")],
    "webhookID": [Reference("webhook")],
}
_CREATE = [
    {"templateID": Reference("snapshot")},
    {"templateID": Reference("snapshot", BY_FULL_NAME)},
    {"templateID": "base", "volumeMounts": [{"name": Reference("volume", "{name}"), "path": "/v"}]},
    {"templateID": "base", "envVars": {"KEY": SECRET}},
]
# Bodies that name objects in ways that the file cannot say. Each is laid over the generated one.
OTHER_BODIES = {
    "POST /sandboxes": _CREATE,
    "POST /v2/sandboxes": _CREATE,
    "POST /templates/tags": [{"target": Reference("template", BY_FULL_NAME)}],
    "DELETE /templates/tags": [{"name": Reference("template", BY_FULL_NAME)}],
    "PUT /sandboxes/{sandboxID}/network": [
        {"rules": {"web.test": [{"transform": {"headers": {"Key": SECRET}}}]}}
    ],
}
# Values that look like references and are not, or that the route needs and the file cannot say.
PLAIN = {
    "GET /templates/{templateID}/files/{hash}": {"hash": "0" * 64},
    "GET /sandboxes/{sandboxID}/network/explain": {"host": "203.0.113.10"},
    "POST /templates/tags": {"target": Reference("template")},
    "DELETE /templates/tags": {"name": Reference("template")},
    "POST /v3/templates": {"alias": "another"},
    "POST /events/webhooks": {"url": "https://web.test/", "enabled": False},
}


@dataclass
class Request:
    """Its values are plain, or are References, at any depth."""

    method: str
    pattern: str
    values: dict = field(default_factory=lambda: {"path": {}, "query": {}, "body": None})

    def __str__(self):
        return f"{self.method} {self.pattern} {self.values}"

    def references(self):
        found = []
        _map(self.values, found.append)
        return found

    def fill(self, text_of):
        """Its path, query and body, with `text_of(reference)` in place of each."""
        values = _map(self.values, text_of)
        parts = {name: quote(str(text), safe="") for name, text in values["path"].items()}
        return self.pattern.format(**parts), values["query"], values["body"]

    def having(self, place, values):
        changed = self.values | {place: (self.values[place] or {}) | values}
        return Request(self.method, self.pattern, changed)


def _map(value, change):
    if isinstance(value, dict):
        return {key: _map(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map(item, change) for item in value]
    return change(value) if isinstance(value, Reference) else value


class Operation:
    def __init__(self, document, method, pattern):
        self.document, self.method, self.pattern = document, method, pattern
        self.name = f"{method} {pattern}"
        self.source = document["paths"][pattern][method.lower()]
        self.role = self.source.get("x-role", "public")

    def requests(self):
        """One with the first form of every reference, and one more for each other form."""
        first, others = Request(self.method, self.pattern), []
        if self._body_schema() is not None:
            first.values["body"] = {}
        for place, name, required, schema in self._inputs():
            choices = self._choices(place, name, required, schema)
            if choices:
                first = first.having(place, {name: choices[0]})
            others += [(place, {name: choice}) for choice in choices[1:]]
        others += [("body", body) for body in OTHER_BODIES.get(self.name, [])]
        if missing := set(re.findall(r"{(\w+)}", self.pattern)) - set(first.values["path"]):
            raise Unfillable(f"{self.name}: the file does not describe {missing}")
        return [first, *(first.having(place, values) for place, values in others)]

    def _choices(self, place, name, required, schema):
        if name in PLAIN.get(self.name, {}):
            return [PLAIN[self.name][name]]
        if name in REFERENCES:
            return REFERENCES[name]
        names_an_object = place == "path" or re.search(r"(ID|Id|_id)s?$", name)
        # A tenant is refused on an operator's route whatever it names.
        if names_an_object and "enum" not in schema and self.role != "operator":
            raise Unfillable(f"{self.name}: add {name} to REFERENCES, or else to PLAIN")
        return [self._example(name, schema)] if required else []

    def _example(self, name, schema):
        schema = self._resolve(schema)
        for given in [schema.get("examples"), schema.get("enum")]:
            if given:
                return given[0]
        if "default" in schema:
            return schema["default"]
        match schema.get("type"):
            case "string":
                return f"w{secrets.token_hex(6)}"
            case "integer" | "number":
                return min(max(schema.get("minimum", 0), 3600), schema.get("maximum", 3600))
            case "boolean":
                return False
            case "array":
                return [self._example(name, schema["items"])]
        raise Unfillable(f"{self.name}: give {name} `examples`, or add it to PLAIN")

    def _resolve(self, value):
        while "$ref" in value:
            path, value = value["$ref"].split("/")[1:], self.document
            for part in path:
                value = value[part]
        return value

    def _body_schema(self):
        content = self._resolve(self.source.get("requestBody", {})).get("content", {})
        return content.get("application/json", {}).get("schema")

    def _fields(self, schema):
        schema = self._resolve(schema)
        for part in schema.get("allOf", []):
            yield from self._fields(part)
        for name, inner in schema.get("properties", {}).items():
            yield "body", name, name in schema.get("required", []), inner

    def _inputs(self):
        shared = self.document["paths"][self.pattern].get("parameters", [])
        for parameter in map(self._resolve, shared + self.source.get("parameters", [])):
            if parameter["in"] in ("path", "query"):
                required = parameter.get("required", False)
                yield parameter["in"], parameter["name"], required, parameter.get("schema", {})
        yield from self._fields(self._body_schema() or {})
