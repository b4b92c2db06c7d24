"""What a view looks like, given the parts of it that are painted already. A painter knows nothing of motion."""
