"""Grid Engine and its descendants, through qstat, qhost, qconf and the accounting file."""
