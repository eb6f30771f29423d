"""Jobs, from publication to expiry."""
