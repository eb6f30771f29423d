"""Salt's target expressions. No I/O."""
