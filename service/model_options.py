"""`serve`'s options for one model, from the command line or from a `[[model]]` table of TOML."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from encoderguard.api.routes import RemoteFormat
from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.storage.records import Frozen
from service.settings import (
    DEFAULT_CACHE,
    DEFAULT_MODEL,
    EngineSettings,
    Precision,
    Runtime,
    UpstreamSettings,
)

# The options that the command line may give beside `--config`, as defaults for every model.
_SHAREABLE_OPTIONS = {"device", "engine", "fast_jpeg", "max_batch", "image_host", "upstream_key"}
_UPSTREAM_OPTIONS = ("upstream_format", "upstream_model", "upstream_key", "upstream_connections")
_LOCAL_OPTIONS = ("encoder", "classifier", "precision", "calibration", "engine", "fast_jpeg")
_PATH_OPTIONS = ("encoder", "classifier", "registration", "emma", "calibration")
_DEFENCES_WITH_FILES = ("coverage", "coverage-warning")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


def _split_at_commas(value: object) -> object:
    if not isinstance(listed := _as_list(value), list | tuple):
        return listed
    return [
        part for each in listed for part in (each.split(",") if isinstance(each, str) else [each])
    ]


class ModelOptions(Frozen):
    """Where a model comes from, how it runs and how it is sold. Each field is `serve`'s option."""

    model_config = ConfigDict(hide_input_in_errors=True)

    name: str = Field(DEFAULT_MODEL, min_length=1)
    encoder: str | None = None
    classifier: str | None = None
    upstream: str | None = None
    upstream_format: RemoteFormat | None = None
    upstream_model: str | None = None
    upstream_key: str | None = Field(None, repr=False)
    upstream_connections: int | None = Field(None, ge=1, le=256)
    registration: Path | None = None
    emma: Path | None = None
    defence: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    dimensions: Annotated[tuple[PositiveInt, ...], BeforeValidator(_split_at_commas)] = ()
    image_host: Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)] = ()
    device: str = "auto"
    precision: Precision = "auto"
    calibration: str | None = None
    skip_unreadable: bool = False
    engine: Runtime = "auto"
    fast_jpeg: bool = False
    max_batch: PositiveInt | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], context: str) -> Self:
        """Check options by their fields' names. `context` begins the message of an error."""
        with reported_as(EncoderGuardError, context):
            return cls.model_validate(options)

    @model_validator(mode="after")
    def _refuse_options_without_effect(self) -> Self:
        given = self.model_dump(exclude_defaults=True)
        if self.upstream is None and self.encoder is None and self.classifier is None:
            raise EncoderGuardError(
                "There is nothing to serve. Give --encoder, --classifier, --upstream or --config."
            )
        # The key is not among these, since one environment may serve several commands.
        for name in _LOCAL_OPTIONS if self.upstream else set(_UPSTREAM_OPTIONS) - {"upstream_key"}:
            if name in given:
                verb = "does not go with" if self.upstream else "needs"
                raise EncoderGuardError(f"{_as_flag(name)} {verb} --upstream.")
        self.engine_settings(DEFAULT_CACHE, None)  # It refuses engine options that conflict.
        return self

    def engine_settings(self, cache: Path, threads: int | None) -> EngineSettings:
        """Return how the encoder is to run, given the two options that all models share."""
        return EngineSettings(
            cache,
            self.device,
            self.engine,
            self.precision,
            self.calibration,
            threads,
            self.max_batch,
            self.skip_unreadable,
            self.fast_jpeg,
        )

    def upstream_settings(self) -> UpstreamSettings | None:
        """Return the upstream server's settings, or None for a model that runs here."""
        if self.upstream is None:
            return None
        given = self.model_dump(include={*_UPSTREAM_OPTIONS, "max_batch"}, exclude_none=True)
        fields = {name.removeprefix("upstream_"): value for name, value in given.items()}
        return UpstreamSettings(self.upstream, **fields)


def _as_flag(field: str) -> str:
    """Return the flag of one of `ModelOptions`' fields."""
    return "--model-name" if field == "name" else f"--{field.replace('_', '-')}"


def read_models(config: Path | None, options: Mapping[str, Any]) -> list[ModelOptions]:
    """Return the models of a config file, or else the one in the command line's `options`."""
    defaults = {name: field.default for name, field in ModelOptions.model_fields.items()}
    given = {name: value for name, value in options.items() if value != defaults[name]}
    if config is None:
        return [ModelOptions.of(given, "The options are not valid")]
    return _read_config(config.expanduser(), given)


def _read_config(path: Path, shared: Mapping[str, Any]) -> list[ModelOptions]:
    """Read the `[[model]]` tables of a TOML file. `shared` holds the command line's options."""
    if others := sorted(shared.keys() - _SHAREABLE_OPTIONS):
        raise EncoderGuardError(f"{_as_flag(others[0])} is for one model. Put it in {path}.")
    with reported_as(EncoderGuardError, f"Cannot read {path} as TOML in UTF-8"):
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    tables = document.pop("model", None)
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise EncoderGuardError(f"{path} needs a table for each model, headed [[model]].")
    if document:
        raise EncoderGuardError(
            f"{path} has {min(document)!r} outside its [[model]] tables. The server's own "
            "options go on the command line."
        )
    models = [_read_table(table, shared, path, n) for n, table in enumerate(tables, start=1)]
    addresses = {
        model.upstream for model in models if model.upstream_key == shared.get("upstream_key")
    }
    if "upstream_key" in shared and len(addresses - {None}) > 1:
        raise EncoderGuardError(
            f"--upstream-key would go to several servers. Put the keys in {path}."
        )
    names = [model.name for model in models]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise EncoderGuardError(f"{path} has two models called {repeated[0]!r}. Rename one.")
    if DEFAULT_MODEL in names[1:]:
        raise EncoderGuardError(f"In {path}, only the first model may be called {DEFAULT_MODEL!r}.")
    return models


def _read_table(
    table: Mapping[str, Any], shared: Mapping[str, Any], path: Path, number: int
) -> ModelOptions:
    options = {key.replace("-", "_"): value for key, value in table.items()}
    context = f"Model {number} in {path}"
    if unknown := sorted(options.keys() - ModelOptions.model_fields.keys()):
        known = ", ".join(name.replace("_", "-") for name in ModelOptions.model_fields)
        raise EncoderGuardError(f"{context} has the unknown option {unknown[0]!r}. Use {known}.")
    if "name" not in options:
        raise EncoderGuardError(f'{context} has no name. Add one, as name = "photos".')
    inapplicable = _LOCAL_OPTIONS if "upstream" in options else _UPSTREAM_OPTIONS
    defaults = {name: value for name, value in shared.items() if name not in inapplicable}
    try:
        return _with_paths_from(path.parent, ModelOptions.of(defaults | options, "It is not valid"))
    except EncoderGuardError as error:
        raise EncoderGuardError(f"{context}: {error}") from None


def _with_paths_from(folder: Path, model: ModelOptions) -> ModelOptions:
    """Return the options with their relative paths starting at the config file's folder."""

    def located(text: str | Path) -> str:
        is_name = str(text).startswith("hf:") or str(text).partition("[")[0] == "sample"
        with reported_as(EncoderGuardError, f"Cannot find {text}"):
            return str(text if is_name else folder / Path(text).expanduser())

    given = model.model_dump(exclude_defaults=True)
    given |= {name: located(given[name]) for name in _PATH_OPTIONS if name in given}
    given["defence"] = [
        f"{name}:{located(value)}" if name in _DEFENCES_WITH_FILES and value else text
        for text in model.defence
        for name, _, value in [text.partition(":")]
    ]
    return ModelOptions.model_validate(given)
