"""Benchmarks, most of them against a *peer*: another implementation of the same job.

`cpu.py` (`make bench`) and `gpu.py` (`make gpu`) print the tables in docs/performance.md.
"""
