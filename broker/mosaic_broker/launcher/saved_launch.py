"""How the operator launches, kept so that a run which the daemon starts is the same."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from mosaic_broker.config.variables import settings_of
from mosaic_broker.host import files
from mosaic_broker.launcher import environment, package_managers
from mosaic_broker.launcher.preparation import Options
from mosaic_schema.runs import LaunchPlan


class Shell(Struct):
    """What a run takes from the operator's shell, less whatever could be a secret."""

    env: dict[str, str] = {}
    umask: int = 0o022

    @classmethod
    def recall(cls, data_root: Path) -> "Shell":
        return files.read_json(_shell_file(data_root), cls) or cls()

    @classmethod
    def remember(cls, data_root: Path, private: Collection[str]) -> None:
        """`private` names the variables of credentials, and those in `sandbox.env`."""
        env = dict(os.environ) | package_managers.mirror_variables()  # Without their passwords.
        umask = os.umask(0o077)  # It can only be read by setting it.
        os.umask(umask)
        _write(_shell_file(data_root), cls(_harmless(env, private), umask))

    @classmethod
    def clean(cls, data_root: Path, private: Collection[str]) -> None:
        """A variable may have become private since it was saved."""
        saved = cls.recall(data_root)
        if saved.env:
            _write(_shell_file(data_root), cls(_harmless(saved.env, private), saved.umask))


def _harmless(env: dict[str, str], private: Collection[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if environment.is_general(name, value) and (name == "PATH" or name not in private)
    }


def remember_shell(plan: LaunchPlan, options: Options) -> None:
    if options.requested_by:  # The environment is then not that of the operator's shell.
        return
    private = {each.env for each in (*plan.credentials.values(), *plan.withheld) if each.env}
    private.update(settings_of(plan.variables).sandbox_env)
    with suppress(OSError):  # A full disk. The last one that was written serves.
        Shell.remember(Path(plan.data_root), private)


def remember_options(data_root: Path, options: Options) -> None:
    repeatable = msgspec.structs.replace(options, requested_by=None, effect=None, fresh=False)
    _write(_options_file(data_root, options), repeatable)


def as_last_time(data_root: Path, options: Options) -> Options:
    """The role's last detached launch, with whatever `options` set on top."""
    last = files.read_json(_options_file(data_root, options), Options) or options
    given = {name: value for name, value in msgspec.structs.asdict(options).items() if value}
    return msgspec.structs.replace(last, **given)


def _shell_file(data_root: Path) -> Path:
    return data_root / "launches" / "shell.json"


def _options_file(data_root: Path, options: Options) -> Path:
    return data_root / "launches" / str(options.business) / f"{options.role}.json"


def _write(file: Path, value: Struct) -> None:
    """Synced, because it is needed most after a power cut."""
    content = files.as_json(value)
    if not file.exists() or file.read_bytes() != content:
        files.replace(file, content, sync=True)
