import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES, BUNDLED = ["recframe", "recframe_kernels"], ["properties", "dataset/demo"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, so that the build writes nothing into the checkout."""
    source = tmp_path_factory.mktemp("source")
    for folder in [*PACKAGES, *BUNDLED, "tests"]:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in [ROOT / "pyproject.toml", ROOT / "setup.py", ROOT / "LICENSE", *ROOT.glob("*.md")]:
        shutil.copy(file, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True)
    (path,) = (source / "dist").glob("*.whl")
    return path


def files_under(folders, pattern):
    return {file.relative_to(ROOT).as_posix() for folder in folders for file in (ROOT / folder).rglob(pattern)}


def test_wheel_is_pure_and_holds_the_code_and_the_bundled_files_only(wheel):
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        content = {name for name in archive.namelist() if ".dist-info/" not in name}
    bundled = {f"recframe/_bundled/{name}" for name in files_under(BUNDLED, "*.*")}
    assert content == files_under(PACKAGES, "*.py") | bundled


def test_wheel_declares_the_command_and_the_licence(wheel):
    (info,) = (entry for entry in zipfile.Path(wheel).iterdir() if entry.name.endswith(".dist-info"))
    assert "recframe = recframe.cli:main" in (info / "entry_points.txt").read_text()
    assert "Requires-Dist: torch>=2.11" in (info / "METADATA").read_text("utf-8")
    assert (info / "licenses" / "LICENSE").read_text().startswith("MIT License")


def test_unpacked_wheel_finds_its_own_properties_and_data(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path, "zip")
    program = """
from recframe.config import Config
from recframe.config.enums import ModelType

config = Config(type("Clicks", (), {"type": ModelType.CONTEXT}))
print(config["threshold"], config["data_path"], sep="\\n")
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    threshold, folder = output.splitlines()
    assert threshold == "{'rating': 4.0}"
    assert Path(folder) == tmp_path / "recframe/_bundled/dataset/demo"
    assert (Path(folder) / "demo.inter").is_file()
