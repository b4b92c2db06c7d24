"""What `vcn check` says and draws of a shot."""
