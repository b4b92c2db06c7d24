"""Flicker, drift, detail, endpoint error and tracking figures. `videocontrolnet.evaluation` applies them to files."""
