"""Tracks, warping, visibility and geometry: plain functions on tensors and arrays."""
