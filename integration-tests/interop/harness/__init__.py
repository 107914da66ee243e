"""The program, its peers and their servers, for tests and benchmarks."""
