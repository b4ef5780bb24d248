"""The operator's commands: the provisioner and releases."""
