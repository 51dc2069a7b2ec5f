"""What the guest does once, before any command."""
