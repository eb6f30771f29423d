"""The cryptography of Salt's protocol. No I/O."""
