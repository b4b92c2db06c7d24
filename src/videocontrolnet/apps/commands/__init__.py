"""A module a command. Each has a function `command`; heavy imports stay inside it."""
