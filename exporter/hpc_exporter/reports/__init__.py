"""A file or folder for each report; catalog.py lists them."""
