"""Turns the records of `hpc_collectors` into metrics, reports and mail."""

__version__ = "0.3.0"
