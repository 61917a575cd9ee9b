"""What the schedules of all targets share."""
