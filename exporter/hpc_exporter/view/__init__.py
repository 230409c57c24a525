"""What reports and metrics may read of a cluster: its snapshot, its runs and its tariff."""
