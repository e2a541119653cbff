"""rpc.discover describes what the daemon really sends, and never loses what was released."""

from pathlib import Path

import jsonschema

from harness import ROOT

RELEASED = Path(__file__).with_name("released-rpc.txt")


def described(schema):
    """What a schema promises beyond its type: its members and its named values."""
    yield from (f".{name}" for name in schema.get("properties", {}))
    for holder in (schema, schema.get("items", {})):
        yield from (f"={value}" for value in holder.get("enum", []) if value)
    for name, member in schema.get("properties", {}).items():
        yield from (f".{name}{part}" for part in described(member))


def interface(document):
    """Every method, parameter, field and named value, one to a string."""
    for method in document["methods"]:
        yield f"{method['name']} -> {method['result']['schema']['$ref'].split('/')[-1]}"
        for param in method["params"]:
            yield f"{method['name']} {param['name']}{' (required)' * param['required']}"
            yield from (f"{method['name']} {param['name']}{part}"
                        for part in described(param["schema"]))
    yield from document["x-notifications"]
    for name, schema in document["components"]["schemas"].items():
        yield from (name + part for part in described(schema))


def closed(schema):
    """The schema, with every member that it describes required and no other allowed."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    strict = {key: closed(value) for key, value in schema.items()}
    if "properties" in schema and "additionalProperties" not in schema:
        strict.update(required=list(schema["properties"]), additionalProperties=False)
    return strict


def test_nothing_released_has_gone_and_all_that_is_new_is_recorded(client):
    now = set(interface(client.call("rpc.discover")))
    released = set(RELEASED.read_text().splitlines())
    assert not released - now, "programs written against a release rely on these"
    assert not now - released, f"add these to {RELEASED.name}"


def test_answers_match_their_schemas(client):
    document = client.call("rpc.discover")
    schemas = document["components"]["schemas"]
    for name, schema in schemas.items():
        for base in schema.pop("allOf", []):
            schema["properties"].update(schemas[base["$ref"].split("/")[-1]]["properties"])
    components = closed(document["components"])
    results = {method["name"]: method["result"]["schema"] for method in document["methods"]}

    def call(method, **params):
        answer = client.call(method, **params)
        jsonschema.validate(answer, {**results[method], "components": components})
        return answer

    call("job.run", **client.job("sleep 99 & echo 1"))
    call("job.run", **client.job("sleep 1000", stall=1))
    call("job.run_each", **client.job("true", items=[{}, {"network": "host"}]))
    call("sandbox.open", name="dev", workspace=client.workspace)
    job = call("job.start", argv=["cat"], sandbox="dev", stdin_open=True)["id"]
    call("job.write", id=job, data="x")
    call("file.write", id=call("file.write", sandbox="dev", path="f", more=True)["id"])
    call("file.read", sandbox="dev", path="f")
    for method in ("job.status", "job.read", "job.detach", "job.cancel", "job.wait"):
        call(method, id=job)
    for method in ("job.list", "sandbox.list", "daemon.status"):
        call(method)


def test_reference_names_every_method_and_job_parameter(client):
    reference = (ROOT / "docs/rpc.md").read_text()
    for method in client.call("rpc.discover")["methods"]:
        assert f"`{method['name']}`" in reference
        if method["name"].startswith(("job.", "sandbox.")):
            assert not [p["name"] for p in method["params"] if f"`{p['name']}`" not in reference]
