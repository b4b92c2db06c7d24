"""Makes the bundled model. Run `python -m training --help` in the repository's root."""
