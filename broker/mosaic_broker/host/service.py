"""Writes and removes the systemd user units of this installation."""

import os
import re
from importlib import metadata
from pathlib import Path

from mosaic_broker.host.places import Places
from mosaic_schema.errors import InvalidConfiguration

SERVICE, SOCKET = "mosaic-bus.service", "mosaic-bus.socket"
UNITS = (SOCKET, SERVICE)
WEB = "mosaic-web.service"

# In a checkout this is a link to systemd/. A wheel holds the files themselves.
_SHIPPED = Path(__file__).parent / "units"
_MARK = "# Written by `busctl service install`."
_HEADER = f"{_MARK}\n# The next install replaces it. Make changes with `systemctl --user edit`.\n\n"


def unit_folder(places: Places) -> Path:
    return places.config.parent / "systemd" / "user"


def installed_script(name: str) -> Path:
    """One of this installation's executables, wherever the installer put it."""
    for file in metadata.files("mosaic-bus") or []:
        if file.name == name and os.path.isfile(str(file.locate())):
            return Path(str(file.locate())).resolve()
    raise InvalidConfiguration(f"This installation has no {name}. Install mosaic-bus again.")


def environment(places: Places) -> dict[str, str]:
    """What this shell knows and systemd does not: where the files and the harnesses are."""
    folders = dict.fromkeys(filter(os.path.isabs, os.get_exec_path()))
    return {
        "PATH": os.pathsep.join(folders),
        "XDG_CONFIG_HOME": str(places.config.parent.absolute()),
        "XDG_DATA_HOME": str(places.data.parent.absolute()),
    }


def start_line(daemon: Path) -> str:
    if re.search(r"""["'\\]""", str(daemon)):
        raise InvalidConfiguration(
            f"systemd starts no program with a quote or backslash in its path, as {daemon} has. "
            "Install Mosaic Bus in another folder."
        )
    return f"ExecStart={_quoted(str(daemon))}"


def install(folder: Path, daemon: Path, env: dict[str, str], *, web: bool = False) -> list[Path]:
    """Writes every unit, or none."""
    settings = [f"Environment={_quoted(f'{name}={value}')}" for name, value in env.items()]
    starts = dict.fromkeys(UNITS, start_line(daemon))
    if web:
        starts[WEB] = start_line(daemon.with_name("mosaic-busctl")) + " web --quiet"
    _refuse_strangers(folder, "Move it away, then install again.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, start in starts.items():
        lines = "\n".join([start, *settings]).replace("\\", "\\\\")
        text = re.sub(r"(?m)^ExecStart=.*", lines, (_SHIPPED / name).read_text("utf-8"))
        draft = folder / f".{name}.new"
        draft.write_text(_HEADER + text, "utf-8")
        draft.replace(folder / name)
    return [folder / name for name in starts]


def uninstall(folder: Path) -> list[Path]:
    """Removes the units, with the links that enabled them. The operator's drop-ins stay."""
    _refuse_strangers(folder, "Remove it yourself if you no longer want it.")
    units = [folder / name for name in (*UNITS, WEB) if is_ours(folder / name)]
    ours = [unit.resolve() for unit in units]
    links = [link for link in sorted(folder.glob("*.wants/*")) if link.resolve() in ours]
    for path in links + units:
        path.unlink()
    return links + units


def is_ours(unit: Path) -> bool:
    return not unit.is_symlink() and unit.is_file() and unit.read_bytes().startswith(_MARK.encode())


def _refuse_strangers(folder: Path, fix: str) -> None:
    for unit in (folder / name for name in (*UNITS, WEB)):
        if os.path.lexists(unit) and not is_ours(unit):
            raise InvalidConfiguration(
                f"{unit} was not written by `busctl service install`, so nothing changed. {fix}",
                file=str(unit),
            )


def _quoted(word: str) -> str:
    """One word of a unit file. `$` is literal both in a program's path and in `Environment=`."""
    if not word.isprintable():
        raise InvalidConfiguration(
            f"A unit file cannot hold {word!r}, which is not printable UTF-8. "
            "Rename that folder, or take it out of the variable."
        )
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%") + '"'
