"""Who may do what: sign-in, grants, TLS, other sites and signed webhooks."""
