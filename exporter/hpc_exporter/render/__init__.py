"""The forms that a document takes: terminal text, CSV, JSON and HTML. It knows no report."""
