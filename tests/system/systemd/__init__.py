"""Tests on a machine with real systemd and Slurm. As a package, they share one boot of it."""
