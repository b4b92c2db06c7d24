"""What a shot's files lack: cameras, visibility, cuts, and estimated depth and flow."""
