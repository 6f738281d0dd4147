"""The product's public interface as lines of text, with one fact on each line.

A later release may add lines, and must keep every line of an earlier one.
"""

import dataclasses
import inspect
import json
import typing

import pydantic
import typer

_SCHEMA_LIMITS = ("const", "default", "minimum", "maximum", "maxLength", "maxItems", "pattern")
_PUBLIC_SPECIAL_METHODS = ("__len__", "__getitem__", "__iter__", "__enter__", "__exit__")


def command_lines(commands):
    """Describe every command of a Typer application, with its arguments and flags."""
    return _command_lines(typer.main.get_command(commands), "encoderguard")


def _accepted_values(annotation):
    """Name each type or literal value that a parameter's annotation allows."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return [repr(part) for part in parts]
    if origin is None:
        return [] if annotation is type(None) else [annotation.__name__]
    prefix = "several of " if origin is list else ""
    return [prefix + value for part in parts for value in _accepted_values(part)]


def _command_lines(command, path):
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command_lines(subcommand, f"{path} {name}")
    visible = [each for each in command.params if not getattr(each, "hidden", False)]
    arguments = [each for each in visible if each.param_type_name == "argument"]
    labels = {each.name: f"argument {number}" for number, each in enumerate(arguments, 1)}
    labels |= {each.name: each.opts[0] for each in visible if each not in arguments}
    yield f"{path}: requires {sorted(labels[each.name] for each in visible if each.required)}"
    for each in visible:
        subject = f"{path} {labels[each.name]}"
        annotation = typing.get_type_hints(command.callback)[each.name]
        yield f"{subject}: default {each.default}"
        yield from (f"{subject}: takes {value}" for value in _accepted_values(annotation))
        yield from (f"{subject}: also {flag}" for flag in [*each.opts[1:], *each.secondary_opts])
        for limit in ("min", "max"):
            if (value := getattr(each, limit, None)) is not None:
                yield f"{subject}: {limit} {value}"
        if each.envvar:
            yield f"{subject}: variable {each.envvar}"


def _signature_lines(function, subject):
    parameters = inspect.signature(function).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty]
    yield f"{subject}: requires {required}"
    for position, each in enumerate(parameters):
        place = "by keyword" if each.kind is each.KEYWORD_ONLY else f"at {position}"
        default = "a function" if callable(each.default) else repr(each.default)
        is_required = each.default is each.empty
        yield f"{subject}: {each.name} {place}" + ("" if is_required else f", default {default}")


def python_lines(value, subject):
    """Describe a public function, or a public class with its fields and methods."""
    if not inspect.isclass(value):
        yield from _signature_lines(value, subject)
        return
    is_model = issubclass(value, pydantic.BaseModel)
    if is_model:
        yield from (f"{subject}.{name}: field" for name in value.model_fields)
    elif dataclasses.is_dataclass(value):
        yield from (f"{subject}.{each.name}: field" for each in dataclasses.fields(value))
    if not is_model and not issubclass(value, Exception):
        yield from _signature_lines(value, subject)
    own_classes = [each for each in value.__mro__ if each.__module__.startswith("encoderguard")]
    for name in {name for each in own_classes for name in vars(each)}:
        is_private = name.startswith("_") and name not in _PUBLIC_SPECIAL_METHODS
        if is_private or (is_model and name.startswith("model_")):
            continue
        member = getattr(value, name)
        if name.startswith("_") or not (inspect.isfunction(member) or inspect.ismethod(member)):
            yield f"{subject}.{name}: exists"
        else:
            yield from _signature_lines(member, f"{subject}.{name}")


def schema_lines(schema, document, subject, *, is_input=False):
    """Describe every field of a JSON schema by its path, and never by the name of its class."""
    if "$ref" in schema:
        target = document
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        schema = target | {key: value for key, value in schema.items() if key != "$ref"}

    def nested(part, suffix=""):
        return schema_lines(part, document, subject + suffix, is_input=is_input)

    for alternative in schema.get("anyOf", ()):
        yield from nested(alternative)
    if "type" in schema:
        yield f"{subject}: {schema['type']}"
    yield from (f"{subject}: may be {json.dumps(each)}" for each in schema.get("enum", ()))
    if is_input:
        limits = [key for key in _SCHEMA_LIMITS if key in schema]
        yield from (f"{subject}: {key} {json.dumps(schema[key])}" for key in limits)
        if "properties" in schema:
            yield f"{subject}: requires {sorted(schema.get('required', ()))}"
    for name, field in schema.get("properties", {}).items():
        yield from nested(field, f".{name}")
    for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from nested(schema[key], suffix)


def route_lines(document, server):
    """Describe every route of an OpenAPI document, with its request and its successful answer."""
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            subject = f"{server} {method.upper()} {path}"
            yield f"{subject}: operation {route['operationId']}"
            for each in route.get("parameters", ()):
                yield f"{subject}: {each['in']} parameter {each['name']}"
            bodies = {code: each for code, each in route["responses"].items() if code[0] == "2"}
            bodies["request"] = route.get("requestBody", {})
            for name, body in bodies.items():
                for media_type, content in body.get("content", {}).items():
                    yield f"{subject} {name}: {media_type}"
                    schema, is_input = content.get("schema", {}), name == "request"
                    yield from schema_lines(
                        schema, document, f"{subject} {name} ", is_input=is_input
                    )


def field_lines(value, subject):
    """Describe the path of every field in one JSON value."""
    if isinstance(value, dict):
        for name, field in value.items():
            yield f"{subject}.{name}"
            yield from field_lines(field, f"{subject}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from field_lines(item, f"{subject}[]")
