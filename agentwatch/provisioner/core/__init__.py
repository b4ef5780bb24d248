"""What every part of the provisioner uses: settings, paths, secrets, rations and the audit log."""
