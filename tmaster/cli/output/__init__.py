"""Values as text for a terminal or a pipe. Everything that comes out of here is safe to show."""
