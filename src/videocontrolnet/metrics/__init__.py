"""Flicker, drift, detail, endpoint error and tracking figures. `workflows` applies them to files."""
