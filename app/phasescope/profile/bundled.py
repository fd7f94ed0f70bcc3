"""The profiles that come with the package."""

from pathlib import Path

import tomli


def bundled_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "profiles"
    if in_wheel.is_dir():
        return in_wheel
    return package.parents[1] / "profiles"


def bundled_names() -> list[str]:
    return sorted(path.stem for path in bundled_folder().glob("*.toml"))


def bundled_path(name: str) -> Path | None:
    if name not in bundled_names():
        return None
    return bundled_folder() / f"{name}.toml"


def bundled_summary(name: str) -> tuple[str, str]:
    """The phase that it stresses, from its first line's comment, and its description."""
    text = (bundled_folder() / f"{name}.toml").read_text(encoding="utf-8")
    return text.partition(".")[0].removeprefix("# Stresses "), tomli.loads(text)["description"]
