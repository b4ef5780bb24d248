"""The exchange with the provisioner: posting the outbox and pulling the box."""
