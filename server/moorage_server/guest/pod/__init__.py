"""What the guest needs in a Kubernetes pod, where it may not mount and is reached over a network."""
