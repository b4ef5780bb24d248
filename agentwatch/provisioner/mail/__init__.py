"""Boxes, and what the provisioner does with each post."""
