"""One module per contestant, with a function for each task of rows.py. Peers run where recframe is not installed."""
