"""Thin callers of the API: the command line and the web page."""
