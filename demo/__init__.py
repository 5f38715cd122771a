"""`make demo`: two tenants, real models, a throwaway cluster."""
