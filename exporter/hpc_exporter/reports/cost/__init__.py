"""What `hpc-exporter cost` writes: three CSV files and a summary."""
