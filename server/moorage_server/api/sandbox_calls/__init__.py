"""The calls of SandboxService, by subject."""
