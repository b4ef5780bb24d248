"""Giving a home its name and its key at the provisioner."""
