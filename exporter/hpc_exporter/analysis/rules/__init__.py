"""The waste rules, a file for each. analysis/waste.py lists and applies them."""
