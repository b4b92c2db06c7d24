"""Blender shots of the kinds that artists bring, built from code. They need bpy 4.5 and nothing else."""
