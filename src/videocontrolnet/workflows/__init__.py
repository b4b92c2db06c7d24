"""What users ask for, from a shot's path to finished files."""
