"""Says what goes into the wheel. The metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

# Folders that lie at the top of a checkout, and inside the package once installed: see recframe/config/bundled.py.
BUNDLED = {"recframe._bundled.properties": "properties", "recframe._bundled.dataset.demo": "dataset/demo"}

setup(
    packages=[*find_namespace_packages(include=["recframe*"], exclude=["*__pycache__"]), *BUNDLED],
    package_dir=BUNDLED,
    package_data={"recframe._bundled.properties": ["**/*.yaml"], "recframe._bundled.dataset.demo": ["demo.*"]},
    include_package_data=False,
)
