"""`make demo`: two tenants, one real model, a throwaway cluster."""
