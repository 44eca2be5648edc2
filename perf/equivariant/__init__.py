"""The workloads, peers and targets of bench_equivariant.py."""
