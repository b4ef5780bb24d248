"""HTTP requests to the provisioner."""
