"""The stages that turn atomic files into split columns. `pipeline.py` runs them in order."""
