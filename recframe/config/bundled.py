"""Where the property files and the embedded data set lie, in a checkout and in an install alike."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

PROPERTIES = _ROOT / "properties"
DEMO = _ROOT / "dataset" / "demo"
