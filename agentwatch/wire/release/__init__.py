"""Signed manifests, and the files that they name."""
