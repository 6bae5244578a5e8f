"""Loads the whole configuration folder."""

from pathlib import Path
from typing import Any

from mosaic_broker.config import variables
from mosaic_broker.config.businesses import load_business, project_file
from mosaic_broker.config.files import files_in, invalid, read_json, read_text, shaped
from mosaic_broker.config.layers import Layer, layer
from mosaic_broker.config.model import Config
from mosaic_broker.config.roles import is_policy, load_definition
from mosaic_broker.host.places import Places


def load(places: Places) -> Config:
    """Raises `InvalidConfiguration` at the first mistake."""
    system = _system_layer(places)
    definitions = {
        path.stem: load_definition(path)
        for path in files_in(places.config / "roles", ".json")
        if not is_policy(path)
    }
    folder = places.config / "businesses"
    businesses = {
        path.stem: load_business(path, system, definitions) for path in files_in(folder, ".json")
    }
    if not businesses:
        raise invalid(
            folder,
            "",
            "it holds no business file. Run `busctl setup`, or `busctl init`.",
            "missing",
        )
    contracts = (read_text(path).strip() for path in files_in(places.config / "contracts", ".md"))
    return Config(places.config, data_root(places), "\n\n".join(contracts), businesses)


def system_settings(places: Places) -> variables.Settings:
    return variables.settings_of(_system_layer(places).values)


def data_root(places: Places) -> Path:
    """Needs only the system file, so the stores can be found when the rest is broken."""
    root = Path(_system_layer(places).values.get("dataRoot", places.data))
    try:
        return root.expanduser().resolve()
    except RuntimeError as error:  # A loop of links.
        problem = f"{error}. Correct the path."
        raise invalid(places.config / "config.json", "dataRoot", problem) from None


def edition(config: Config) -> dict[Path, int]:
    """When each file behind `config` was last changed."""
    files = [path for pattern in ("**/*.json", "**/*.md") for path in config.folder.glob(pattern)]
    files += map(project_file, config.worked_in())
    return {path: path.stat().st_mtime_ns for path in files if path.exists()}


def _system_layer(places: Places) -> Layer:
    path = places.config / "config.json"
    raw = shaped(read_json(path), dict[str, Any], path)
    version = raw.pop("configVersion", 1)
    if version != 1 or version is True:
        raise invalid(
            path, "configVersion", "only the number 1 is known. Set it, or upgrade Mosaic Bus."
        )
    execution = shaped(raw.pop("execution", {}), dict[str, Any], path, "execution")
    raw |= {f"execution.{key}": value for key, value in execution.items()}
    return layer(variables.SYSTEM, raw, path)
