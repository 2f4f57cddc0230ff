"""Train and test a model: python run_recframe.py --model=DLRM. See --help."""

from recframe.cli import run

if __name__ == "__main__":
    raise SystemExit(run())
