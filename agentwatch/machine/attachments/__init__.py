"""Sealing, uploading and saving attachments."""
