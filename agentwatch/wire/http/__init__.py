"""The provisioner's HTTP requests and their answers."""
