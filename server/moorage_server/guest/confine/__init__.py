"""What the guest does once, before any command, where the provider lets it mount."""
