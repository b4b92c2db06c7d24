"""Frames, video, provenance and the run record."""
