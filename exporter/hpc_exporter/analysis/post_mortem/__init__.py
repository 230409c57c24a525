"""Explains a run that has ended: its cause, the clues around it, and whose fault it was."""
