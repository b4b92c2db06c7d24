"""Where a pixel's surface is in another frame: by the camera, its rigid body, its rest position, or chained flow."""
