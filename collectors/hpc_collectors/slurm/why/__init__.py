"""Why a Slurm job waits. `explain` is the way in."""
