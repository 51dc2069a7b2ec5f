"""Who gets in: tenants, tokens, certificates, limits and the audit trail."""
