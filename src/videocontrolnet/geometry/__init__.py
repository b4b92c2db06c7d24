"""Warping, edges, filling, reprojection and control images, as functions on tensors."""
