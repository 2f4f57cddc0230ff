"""recframe against its peers, as ratios from one run on one machine: `python -m benchmarks --help`."""
