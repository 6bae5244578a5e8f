"""How the operator launches, kept so that a run which the daemon starts is the same."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from mosaic_broker.config.variables import settings_of
from mosaic_broker.host import files
from mosaic_broker.launching import environment, package_managers
from mosaic_broker.launching.preparation import Options
from mosaic_schema.runs import LaunchPlan, Reference

T = TypeVar("T")


class Shell(Struct):
    """What a run takes from the operator's shell. No credential is in it."""

    env: dict[str, str] = {}
    umask: int = 0o022

    @classmethod
    def recall(cls, data_root: Path) -> "Shell":
        return _read(data_root / "launches" / "shell.json", cls) or cls()

    @classmethod
    def remember(cls, data_root: Path, passed: list[str], secrets: Iterable[Reference]) -> None:
        """`passed` are the names in `sandbox.env`. Those of other roles stay as they were."""

        def counts(name: str, value: str) -> bool:
            return environment.is_general(name, value) or name in passed

        before = cls.recall(data_root).env
        env = {name: value for name, value in before.items() if not counts(name, value)}
        env |= package_managers.mirror_variables()  # Without their passwords.
        env |= {name: value for name, value in os.environ.items() if counts(name, value)}
        for secret in secrets:
            env.pop(secret.env or "", None)
        os.umask(umask := os.umask(0o077))
        _write(data_root / "launches" / "shell.json", cls(env, umask))


def remember_shell(plan: LaunchPlan, options: Options) -> None:
    if not options.requested_by:
        passed, secrets = settings_of(plan.variables).sandbox_env, plan.credentials.values()
        with suppress(OSError):  # A full disk. The last one that was written serves.
            Shell.remember(Path(plan.data_root), passed, [*secrets, *plan.withheld])


def remember_options(data_root: Path, options: Options) -> None:
    once = {"requested_by": None, "effect": None, "fresh": False}
    _write(_file(data_root, options), msgspec.structs.replace(options, **once))


def as_last_time(data_root: Path, options: Options) -> Options:
    """The role's last detached launch, with whatever `options` set on top."""
    last = _read(_file(data_root, options), Options) or options
    given = {name: value for name, value in msgspec.structs.asdict(options).items() if value}
    return msgspec.structs.replace(last, **given)


def _file(data_root: Path, options: Options) -> Path:
    return data_root / "launches" / str(options.business) / f"{options.role}.json"


def _read(file: Path, kind: type[T]) -> T | None:
    with suppress(OSError, ValueError, msgspec.ValidationError):
        return msgspec.convert(json.loads(file.read_bytes()), kind)
    return None


def _write(file: Path, value: Struct) -> None:
    """Synced, because it is needed most after a power cut."""
    text = json.dumps(msgspec.to_builtins(value))
    if not file.exists() or file.read_text() != text:
        files.replace(file, text.encode(), sync=True)
