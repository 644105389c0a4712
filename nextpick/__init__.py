"""What the service and the trainer share."""
