"""Loading and validation of DATA: tables, DataFrames, benchmarks and image directories."""
